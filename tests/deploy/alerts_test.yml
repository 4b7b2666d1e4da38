# For `promtool test rules`. Each alert fires for its fault, and not for similar healthy series.
rule_files: [../../k8s/base/prometheus/alerts.yml]
evaluation_interval: 30s

tests:
  - name: stalled training
    interval: 30s
    input_series:
      - {series: 'ringspar_run_active{run="stalled"}', values: 1x20}
      - {series: 'ringspar_run_updates{run="stalled"}', values: 0+100x4 400x15}
      - {series: 'ringspar_run_active{run="learning"}', values: 1x20}
      - {series: 'ringspar_run_updates{run="learning"}', values: 0+100x20}
      - {series: 'ringspar_run_active{run="ended"}', values: 0x20}
      - {series: 'ringspar_run_updates{run="ended"}', values: 900x20}
    alert_rule_test:
      - {alertname: RingsparTrainingStalled, eval_time: 5m}
      - alertname: RingsparTrainingStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, run: stalled}
            exp_annotations:
              summary: Run stalled has made no update for several minutes.
              description: Check that it has workers, then read their logs.

  - name: drift
    interval: 30s
    input_series:
      - {series: 'ringspar_replica_drift{run="r", worker="diverged"}', values: 0.8x10}
      - {series: 'ringspar_replica_drift{run="r", worker="joining"}', values: 1.2 1.2 0.02x8}
      - {series: 'ringspar_replica_drift{run="r", worker="synchronized"}', values: 0.02x10}
    alert_rule_test:
      - {alertname: RingsparReplicaDrift, eval_time: 30s}
      - alertname: RingsparReplicaDrift
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, run: r, worker: diverged}
            exp_annotations:
              summary: Worker diverged has drifted from its upstream neighbour.
              description: Check the Cluster dashboard for delayed or dropped ring messages.

  - name: a lost worker, then a counter reset by a coordinator restart
    interval: 30s
    input_series:
      - {series: ringspar_workers_lost_total, values: 0x4 1x14 0x10}
    alert_rule_test:
      - {alertname: RingsparWorkerLost, eval_time: 2m}
      - alertname: RingsparWorkerLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A worker's heartbeat timed out.
              description: It was removed from the ring. Check for a killed pod or a failed node.
      - {alertname: RingsparWorkerLost, eval_time: 9m}
      - {alertname: RingsparWorkerLost, eval_time: 11m}

  - name: an old checkpoint
    interval: 30s
    input_series:
      - {series: 'ringspar_run_active{run="unsaved"}', values: 1x20}
      - {series: 'ringspar_checkpoint_age_seconds{run="unsaved"}', values: 0+30x20}
      - {series: 'ringspar_run_active{run="saved"}', values: 1x20}
      - {series: 'ringspar_checkpoint_age_seconds{run="saved"}', values: 4x20}
      - {series: 'ringspar_run_active{run="ended"}', values: 0x20}
      - {series: 'ringspar_checkpoint_age_seconds{run="ended"}', values: 900+30x20}
    alert_rule_test:
      - {alertname: RingsparCheckpointOld, eval_time: 5m}
      - alertname: RingsparCheckpointOld
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, run: unsaved}
            exp_annotations:
              summary: Run unsaved has stored no checkpoint for over five minutes.
              description: The warnings of `ringspar status` say whether the store is full.

  - name: the store restarts, then stays down, then the coordinator exits
    interval: 30s
    input_series:
      - {series: ringspar_store_up, values: 1 0 1 1 0x5 stale}
    alert_rule_test:
      - {alertname: RingsparStoreDown, eval_time: 30s}
      - alertname: RingsparStoreDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The coordinator cannot reach its store.
              description: No state is persisted until Redis is available.
      - {alertname: RingsparCoordinatorDown, eval_time: 4m}
      - {alertname: RingsparCoordinatorDown, eval_time: 6m}
      - alertname: RingsparCoordinatorDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No coordinator is being scraped.
              description: Read the coordinator's log and its pod's events.
