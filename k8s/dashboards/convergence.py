"""The Convergence dashboard: scores, named metrics, replicas, curriculum, league and learner."""

from k8s.dashboards.builders import (
    RUN,
    create_dashboard,
    create_stat,
    create_timeseries,
    create_variable,
    query_per_run,
    query_per_worker,
)


def _query_per_label(label: str, metric: str) -> dict[str, str]:
    return {"{{run}} {{" + label + "}}": f"max by (run, {label}) ({metric}{{{RUN}}})"}


SUMMARY = [
    create_stat(
        "Converged",
        "Whether a frozen snapshot has confirmed the target on fresh initial conditions.",
        "bool_yes_no",
        query_per_run("ringspar_converged"),
    ),
    create_stat(
        "Active",
        "Whether the workers are training this run now.",
        "bool_yes_no",
        query_per_run("ringspar_run_active"),
    ),
    create_stat(
        "Best success rate",
        "Fraction of held-out episodes won by the snapshot that would now be the result.",
        "percentunit",
        query_per_run("ringspar_best_success_rate"),
    ),
    create_stat(
        "Best mean return",
        "Mean held-out return of the snapshot that would now be the result.",
        "short",
        query_per_run("ringspar_best_mean_return"),
    ),
    create_stat(
        "Updates",
        "The highest update count of any replica.",
        "short",
        query_per_run("ringspar_run_updates"),
    ),
    create_stat(
        "Steps",
        "Environment steps over all workers, across resumes.",
        "short",
        query_per_run("ringspar_run_env_steps_total"),
    ),
]

SCORES = [
    create_timeseries(
        title,
        description,
        unit,
        {
            "{{run}}": query_per_run(f"ringspar_{measure}"),
            "{{run}} target": query_per_run(f"ringspar_target_{measure}"),
        },
    )
    for title, measure, unit, description in [
        (
            "Success rate",
            "success_rate",
            "percentunit",
            "Fraction of held-out episodes won. Empty where the scenario defines no win.",
        ),
        (
            "Mean return",
            "mean_return",
            "short",
            "Mean undiscounted return on held-out initial conditions, with no exploration noise.",
        ),
    ]
]

METRIC = create_timeseries(
    "$metric",
    "A named metric in the newest evaluation and in the best snapshot, with its target if any.",
    "short",
    {
        legend: f'max by (run) (ringspar_{series}{{{RUN}, name=~"$metric"}})'
        for legend, series in [
            ("{{run}}", "metric"),
            ("{{run}} best", "best_metric"),
            ("{{run}} target", "target_metric"),
        ]
    },
)

REPLICAS = [
    create_timeseries(
        "Success rate by replica",
        "Each worker's own held-out score. An outlier is a disconnected replica.",
        "percentunit",
        query_per_worker("ringspar_replica_success_rate"),
    ),
    create_timeseries(
        "Mean return by replica",
        "Each worker's own held-out return.",
        "short",
        query_per_worker("ringspar_replica_mean_return"),
    ),
    create_timeseries(
        "Drift from upstream",
        "Distance to the upstream replica's weights, relative to their size. It should level off.",
        "percentunit",
        query_per_worker("ringspar_replica_drift"),
    ),
]

CURRICULUM = [
    create_timeseries(
        "Sampling by region",
        "Fraction of new training episodes. Regions with a win rate near 50% get the most.",
        "percentunit",
        _query_per_label("region", "ringspar_curriculum_share"),
    ),
    create_timeseries(
        "Win rate by region",
        "Recent training episodes won, exploration noise included.",
        "percentunit",
        _query_per_label("region", "ringspar_curriculum_win_rate"),
    ),
]

LEAGUE = [
    create_timeseries(
        "Win rate by opponent",
        "The newest frozen agent against each set of opponent parameters. Empty without any.",
        "percentunit",
        _query_per_label("opponent", "ringspar_league_win_rate"),
    ),
    create_timeseries(
        "Sampling by opponent",
        "Fraction of the episodes against the pool. Opponents that win get the most.",
        "percentunit",
        _query_per_label("opponent", "ringspar_league_share"),
    ),
    create_timeseries(
        "Rounds and pool",
        "Searches for an exploiter so far, and the opponents and past agents that are kept.",
        "none",
        {
            "{{run}} rounds": query_per_run("ringspar_league_rounds_total"),
            "{{run}} opponents": query_per_run("ringspar_league_opponents"),
            "{{run}} exploiters": query_per_run("ringspar_league_exploiters"),
            "{{run}} past agents": query_per_run("ringspar_league_agents"),
        },
    ),
]


def _query_rating(suffix: str, selector: str = "") -> str:
    return f"max by (run, side, player) (ringspar_league_rating{suffix}{{{RUN}{selector}}})"


SELF_PLAY = [
    create_timeseries(
        "Return against random play",
        "The newest snapshot's mean return on each side. It shows progress in self-play, where the"
        " score stays flat. Empty in a game with one side.",
        "short",
        _query_per_label("side", "ringspar_league_random_return"),
    ),
    create_timeseries(
        "Rating by player",
        "The return that a player adds on a side, relative to the pool's average member. The newest"
        " snapshot, called agent, has its 95% interval.",
        "short",
        {
            "{{run}} {{player}} as {{side}}": _query_rating(""),
            "{{run}} {{side}} lower bound": _query_rating("_low", ', player="agent"'),
            "{{run}} {{side}} upper bound": _query_rating("_high", ', player="agent"'),
        },
    ),
    create_timeseries(
        "Exploiter's gain",
        "The return that each side's newest exploiter gains over self-play. It should fall to 0.",
        "short",
        _query_per_label("side", "ringspar_league_exploiter_gain"),
    ),
    create_timeseries(
        "Sampling by kind",
        "Fraction of the training episodes in self-play, and against each kind of pool member.",
        "percentunit",
        _query_per_label("kind", "ringspar_league_kind_share"),
    ),
]

LEARNER = [
    create_timeseries(
        "Critic loss",
        "Cross-entropy between the predicted and the target distribution of returns.",
        "short",
        query_per_worker("ringspar_critic_loss"),
    ),
    create_timeseries(
        "Actor loss",
        "Falls as the critic expects more of the actor's actions.",
        "short",
        query_per_worker("ringspar_actor_loss"),
    ),
    create_timeseries(
        "Gradient norm",
        "Steady growth suggests a learning rate that is too high.",
        "short",
        query_per_worker("ringspar_gradient_norm"),
    ),
    create_timeseries(
        "Normalization version",
        "Increases when the observation statistics or the value support are refitted.",
        "none",
        {"{{run}}": query_per_run("ringspar_epoch")},
    ),
]

CONVERGENCE = create_dashboard(
    uid="ringspar-convergence",
    title="ringspar: Convergence",
    description="What a run has learned, and how far it is from its target.",
    variables=[create_variable("metric", f"ringspar_metric{{{RUN}}}", label="name")],
    rows={
        "Where does the run stand?": SUMMARY,
        "Is it learning, and how far is the target?": SCORES,
        "What do the named metrics show?": [
            METRIC.repeat("metric").repeat_direction("h").max_per_row(3)
        ],
        "Do the replicas agree?": REPLICAS,
        "What is the curriculum doing?": CURRICULUM,
        "Is self-play making progress?": SELF_PLAY,
        "Can the league still exploit it?": LEAGUE,
        "Is the learner stable?": LEARNER,
    },
)
