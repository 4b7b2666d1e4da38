"""Renders a comparison as one HTML file."""

from pathlib import Path

from ringspar.core.score_text import format_measure, format_measure_name
from ringspar.report.comparison import figures
from ringspar.report.comparison.differences import Comparison, list_measures
from ringspar.report.document import TEMPLATES, read_asset, render_document
from ringspar.runs.seed_summary import MEAN_RETURN, SUCCESS_RATE

_ASSETS = Path(__file__).parent / "assets"
_MAX_CURVE_MEASURES = 8


def render_comparison(comparison: Comparison) -> bytes:
    entries = comparison.entries
    available = {name for entry in entries for curves in entry.curves for name, _ in curves}
    order = dict.fromkeys([comparison.measure, MEAN_RETURN, SUCCESS_RATE, *sorted(available)])
    names = [name for name in order if name in available]
    curves = [
        (format_measure_name(name), title, figures.plot_curves(entries, name, axis))
        for name in names[:_MAX_CURVE_MEASURES]
        for axis, title in figures.AXIS_TITLES.items()
    ]
    context = vars(comparison) | {
        "headline": _format_headline(comparison),
        "measures": list_measures(entries),
        "curves": curves,
        "omitted_curves": names[_MAX_CURVE_MEASURES:],
        "final_scores": figures.plot_final_scores(entries, comparison.measure),
        "max_seed_lines": figures.MAX_SEED_LINES,
        "format_difference": comparison.format_difference,
        "format_measure": format_measure,
        "format_measure_name": format_measure_name,
        "get_line_style": figures.get_line_style,
    }
    template = TEMPLATES.from_string((_ASSETS / "page.html").read_text(encoding="utf-8"))
    assets = ([read_asset(_ASSETS / name)] for name in ("page.css", "legend.js"))
    return render_document(template, context, *assets)


def _format_headline(comparison: Comparison) -> str:
    differences, measure = comparison.differences, comparison.measure
    baseline, name = comparison.entries[0], format_measure_name(measure).lower()
    if not differences:
        if not (estimate := baseline.summary.measures.get(measure)):
            return f"{baseline.label} has no score yet"
        count = len(estimate.values)
        value = format_measure(measure, estimate.mean)
        return f"{baseline.label}: {name} {value} over {count} seed{'s' * (count > 1)}"
    comparable = [item for item in differences if item.is_comparable]
    significant = [item for item in comparable if item.exceeds_noise]
    if not comparable:
        return "These scores are not comparable"
    if len(significant) == 1:
        [item] = significant
        return f"{item.candidate} is {item.verdict} than {item.baseline} in {name}"
    if significant:
        return f"{len(significant)} of {len(differences)} differ from {baseline.label} in {name}"
    if all(item.verdict == "within noise" for item in comparable):
        return f"No {'comparable ' * (comparable != differences)}difference in {name} exceeds noise"
    return f"Too few scored seeds to tell a difference in {name} from noise"
