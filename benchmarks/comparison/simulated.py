"""How often the comparison calls simulated groups of scores different.

Usage: python -m benchmarks.comparison.simulated
"""

import numpy as np

from ringspar.report.comparison import significance

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(0, 1, size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size),
    "log-normal": lambda rng, size: -rng.lognormal(0, 1.5, size),
    "two modes": lambda rng, size: rng.normal(100 * (rng.random(size) < 0.5), 1),
    "rare failure": lambda rng, size: rng.normal(100 * (rng.random(size) < 0.8), 1),
}
GROUP_SIZES = (2, 2), (3, 3), (5, 5), (3, 8), (4,) * 6
TRIAL_COUNT = 1000


def compute_rejection_rate(draw_scores, sizes, trial_count, shift=0):
    """The fraction of trials in which any later group is called different from the first."""
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        baseline, *candidates = (draw_scores(rng, size) for size in sizes)
        p_values = [
            significance.compute_difference_test(baseline, scores + shift).p_value
            for scores in candidates
        ]
        smallest = min(significance.adjust_p_values(p_values))
        rejection_count += smallest <= significance.SIGNIFICANCE_LEVEL
    return rejection_count / trial_count


def main():
    print("group sizes:", *GROUP_SIZES)
    for name, draw_scores in DISTRIBUTIONS.items():
        rates = (compute_rejection_rate(draw_scores, sizes, TRIAL_COUNT) for sizes in GROUP_SIZES)
        print(f"identical, {name}:", *(f"{rate:.1%}" for rate in rates))
    for shift in (2, 4):
        rates = (
            compute_rejection_rate(DISTRIBUTIONS["normal"], sizes, TRIAL_COUNT, shift)
            for sizes in GROUP_SIZES
        )
        print(f"normal, {shift} standard deviations apart:", *(f"{rate:.1%}" for rate in rates))


if __name__ == "__main__":
    main()
