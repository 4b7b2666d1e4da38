"""Builders of dashboards, panels, variables and queries."""

from collections.abc import Mapping, Sequence

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model

Panel = stat.Panel | timeseries.Panel

# The uid in k8s/base/grafana/datasource.yaml.
DATASOURCE = styles.DataSourceRef(type_val="prometheus", uid="ringspar-prometheus")
# Grafana escapes the values of multi-value variables, so a name is never a pattern.
RUN = 'run=~"$run"'
WORKER = 'run=~"$run", worker=~"$worker"'
WORKER_LEGEND = "{{run}} {{worker}}"


def create_dashboard(
    *,
    uid: str,
    title: str,
    description: str,
    rows: Mapping[str, Sequence[Panel]],
    variables: Sequence[dashboard.QueryVariable] = (),
) -> model.Dashboard:
    builder = (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["ringspar"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("ringspar")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["ringspar"])
            .include_vars(True)
            .keep_time(True)
        )
        .with_variable(create_variable("run", "ringspar_run_active"))
        .with_variable(create_variable("worker", f"ringspar_updates_total{{{RUN}}}"))
    )
    for variable in variables:
        builder.with_variable(variable)
    for row_title, panels in rows.items():
        builder.with_row(dashboard.Row(row_title))
        for panel in panels:
            builder.with_panel(panel.span(24 // len(panels)).datasource(DATASOURCE))
    built = builder.build()
    for link in built.links or []:
        link.placement = None  # type: ignore[assignment]  # the SDK's default hides it in a menu
    for panel_id, built_panel in enumerate(built.panels or [], start=1):
        built_panel.id_val = panel_id
    return built


def create_timeseries(title: str, description: str, unit: str, queries: Mapping[str, str]) -> Panel:
    """`queries` is by legend. A line whose legend ends in "target" or "bound" is dashed."""
    dashed = model.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
    return (
        timeseries.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .height(8)
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
        .override_by_regexp("/.* (target|bound)$/", [dashed])
        .targets(
            [
                prometheus.Dataquery().ref_id(chr(ord("A") + i)).expr(query).legend_format(legend)
                for i, (legend, query) in enumerate(queries.items())
            ]
        )
    )


def create_stat(
    title: str, description: str, unit: str, query: str, *, alert_threshold: float | None = None
) -> Panel:
    """The current value, as a large number."""
    steps = [model.Threshold(color="text")]
    if alert_threshold is not None:
        steps.append(model.Threshold(value=alert_threshold, color="red"))
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .unit(unit)
        .height(4)
        .no_value("none")
        .graph_mode(styles.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(
            prometheus.Dataquery().ref_id("A").expr(query).legend_format("{{run}}").instant()
        )
    )


def query_per_run(metric: str) -> str:
    """A coordinator's gauge, as one series however often its pod is replaced."""
    return f"max by (run) ({metric}{{{RUN}}})"


def query_per_worker(metric: str) -> dict[str, str]:
    return {WORKER_LEGEND: f"max by (run, worker) ({metric}{{{WORKER}}})"}


def query_rate_per_worker(counter: str) -> str:
    return f"sum by (run, worker) (rate({counter}{{{WORKER}}}[$__rate_interval]))"


def create_variable(name: str, series: str, label: str = "") -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .label(name.capitalize())
        .datasource(DATASOURCE)
        .query(f"label_values({series}, {label or name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        # A pattern, so that runs and workers which appear later show without a reload.
        .all_value(".+")
        .current(model.VariableOption(text="All", value="$__all"))
    )
