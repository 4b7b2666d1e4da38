"""The Cluster dashboard: workers, throughput, the ring, the store and the API."""

from k8s.dashboards.builders import (
    RUN,
    WORKER,
    WORKER_LEGEND,
    create_dashboard,
    create_stat,
    create_timeseries,
    query_per_run,
    query_per_worker,
    query_rate_per_worker,
)


def _label_by_worker(process_query: str) -> dict[str, str]:
    """Joins `run` and `worker` onto a process metric, which has only the label `instance`."""
    names = f"group by (instance, run, worker) (ringspar_updates_total{{{WORKER}}})"
    return {WORKER_LEGEND: f"{process_query} * on (instance) group_left (run, worker) {names}"}


def _query_run_rate(counter: str) -> dict[str, str]:
    return {"{{run}}": f"sum by (run) (rate({counter}{{{RUN}}}[$__rate_interval]))"}


CALLS = "rate(ringspar_grpc_requests_total[$__rate_interval])"
FAILED_CALLS = 'rate(ringspar_grpc_requests_total{code!="OK"}[$__rate_interval])'

SUMMARY = [
    create_stat("Workers", "Workers with a recent heartbeat.", "none", "max(ringspar_workers)"),
    create_stat(
        "Workers lost",
        "Heartbeat timeouts in the time range. Scaling down does not count.",
        "none",
        "round(sum(increase(ringspar_workers_lost_total[$__range])))",
        alert_threshold=1,
    ),
    create_stat(
        "Workers disconnected",
        "Workers that are running but cannot reach the coordinator.",
        "none",
        "sum(1 - ringspar_coordinator_up)",
        alert_threshold=1,
    ),
    create_stat(
        "Store down",
        "Whether the coordinator's last use of its store failed.",
        "bool_yes_no",
        "1 - min(ringspar_store_up)",
        alert_threshold=1,
    ),
    create_stat(
        "Checkpoint age",
        "How much of each active run would be lost if every pod failed now.",
        "s",
        f"{query_per_run('ringspar_checkpoint_age_seconds')}"
        f" and {query_per_run('ringspar_run_active')} == 1",
        alert_threshold=300,
    ),
    create_stat(
        "Queued runs",
        "Runs that wait for a worker, preempted ones included.",
        "none",
        'max(ringspar_runs{state="queued"})',
    ),
]

WORKERS = [
    create_timeseries(
        "Updates by worker",
        "A low line is a slow worker; one that ends is a lost worker. The ring waits for neither.",
        "ops",
        {WORKER_LEGEND: query_rate_per_worker("ringspar_updates_total")},
    ),
    create_timeseries(
        "CPU by worker",
        "Fraction of one core. Well under 100% during a run means CPU contention.",
        "percentunit",
        _label_by_worker("rate(process_cpu_seconds_total[$__rate_interval])"),
    ),
    create_timeseries(
        "Memory by worker",
        "Resident memory. It grows until the replay buffer is full.",
        "bytes",
        _label_by_worker("process_resident_memory_bytes"),
    ),
    create_timeseries(
        "Members",
        "Workers connected, and those in each run's ring.",
        "none",
        {"connected": "max(ringspar_workers)", "{{run}} ring": query_per_run("ringspar_ring_size")},
    ),
]

THROUGHPUT = [
    create_timeseries(
        "Steps",
        "Environment steps a second, over all workers.",
        "ops",
        _query_run_rate("ringspar_run_env_steps_total"),
    ),
    create_timeseries(
        "Episodes",
        "Training episodes finished a second, over all workers.",
        "ops",
        _query_run_rate("ringspar_run_episodes_total"),
    ),
    create_timeseries(
        "Replay buffer",
        "Transitions stored. Updates begin after the warm-up.",
        "short",
        query_per_worker("ringspar_replay_transitions"),
    ),
    create_timeseries(
        "Environment faults",
        "Episodes lost a second to an exception or a value that is not finite.",
        "ops",
        {WORKER_LEGEND: query_rate_per_worker("ringspar_env_faults_total")},
    ),
]

RING = [
    create_timeseries(
        "Ring messages",
        "What a worker sends, its downstream neighbour should receive.",
        "ops",
        {
            f"{WORKER_LEGEND} sent": query_rate_per_worker("ringspar_frames_sent_total"),
            f"{WORKER_LEGEND} received": query_rate_per_worker("ringspar_frames_received_total"),
        },
    ),
    create_timeseries(
        "Time since the last message",
        "A rising line means that the upstream neighbour is stalled or unreachable.",
        "s",
        query_per_worker("ringspar_frame_age_seconds"),
    ),
    create_timeseries(
        "Lag of the newest message",
        "Updates between this replica and the one that sent the message.",
        "short",
        query_per_worker("ringspar_frame_age_updates"),
    ),
    create_timeseries(
        "Drops and corrections",
        "Messages dropped by reason, weights overwritten by a neighbour's, and repairs.",
        "ops",
        {
            "dropped: {{reason}}": "sum by (reason) "
            f"(rate(ringspar_frames_dropped_total{{{WORKER}}}[$__rate_interval]))",
            "overwrites": f"sum({query_rate_per_worker('ringspar_weight_overwrites_total')})",
            "repairs": f"sum({query_rate_per_worker('ringspar_replica_repairs_total')})",
        },
    ),
]

STORE = [
    create_timeseries(
        "Time since the last checkpoint",
        "A sawtooth while the run is active.",
        "s",
        {"{{run}}": query_per_run("ringspar_checkpoint_age_seconds")},
    ),
    create_timeseries(
        "Checkpoints and store errors",
        "Checkpoints saved, and store operations that failed, a second.",
        "ops",
        {
            "saved": f"sum(rate(ringspar_checkpoints_total{{{RUN}}}[$__rate_interval]))",
            "errors": "sum(rate(ringspar_store_errors_total[$__rate_interval]))",
        },
    ),
]

API = [
    create_timeseries(
        "gRPC errors",
        "Calls a second that did not end with OK. UNAUTHENTICATED is a wrong token.",
        "reqps",
        # The second term draws a zero while no call has ever failed.
        {"{{code}}": f"sum by (code) ({FAILED_CALLS}) or on () 0 * sum({CALLS})"},
    ),
    create_timeseries(
        "gRPC calls",
        "Calls a second to the coordinator and the policy service.",
        "reqps",
        {"{{method}}": f"sum by (method) ({CALLS})"},
    ),
    create_timeseries(
        "gRPC latency",
        "The 99th percentile by method. Watch streams are excluded.",
        "s",
        {
            "{{method}}": "histogram_quantile(0.99, sum by (method, le) (rate("
            'ringspar_grpc_request_seconds_bucket{method!~".*Watch.*"}[$__rate_interval])))'
        },
    ),
]

CLUSTER = create_dashboard(
    uid="ringspar-cluster",
    title="ringspar: Cluster",
    description="The health of the workers, the ring, the store and the API.",
    rows={
        "Is anything wrong?": SUMMARY,
        "Which workers are slow or lost?": WORKERS,
        "How fast is it training?": THROUGHPUT,
        "Is the ring healthy?": RING,
        "Is the run being saved?": STORE,
        "Does the API respond?": API,
    },
)
