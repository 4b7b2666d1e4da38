groups:
  - name: ringspar
    rules:
      - alert: RingsparTrainingStalled
        expr: ringspar_run_active == 1 and changes(ringspar_run_updates[2m]) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Run {{ $labels.run }} has made no update for minutes.
          description: Check that it has workers, then read their logs.
      - alert: RingsparReplicaDrift
        expr: ringspar_replica_drift > 0.25
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.worker }} has drifted from its upstream neighbour.
          description: Look for old or dropped frames on the Cluster dashboard.
      - alert: RingsparWorkerLost
        expr: increase(ringspar_workers_lost_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A worker went silent without leaving.
          description: The ring has closed round it. Look for a killed pod or a lost node.
      - alert: RingsparCheckpointOld
        expr: ringspar_checkpoint_age_seconds > 300 and ringspar_run_active == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run }} has not been saved for over five minutes.
          description: The warnings of `ringspar status` say whether the store is full.
      - alert: RingsparStoreDown
        expr: ringspar_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The coordinator cannot reach its store.
          description: Nothing is saved until Redis is back.
      # Most of the alerts above are silent without a coordinator.
      - alert: RingsparCoordinatorDown
        expr: absent(ringspar_store_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator is being scraped.
          description: Read the coordinator's log and its pod's events.
