# Written by `make dashboards` from base/prometheus/alerts.yml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ringspar
  labels: {app.kubernetes.io/name: ringspar}
spec:
  groups:
    - name: ringspar
      rules:
        - alert: RingsparTrainingStalled
          expr: ringspar_run_active == 1 and changes(ringspar_run_updates[2m]) == 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: Run {{ $labels.run }} has made no update for several minutes.
            description: Check that it has workers, then read their logs.
        - alert: RingsparReplicaDrift
          expr: ringspar_replica_drift > 0.25
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Worker {{ $labels.worker }} has drifted from its upstream neighbour.
            description: Check the Cluster dashboard for delayed or dropped ring messages.
        - alert: RingsparWorkerLost
          expr: increase(ringspar_workers_lost_total[5m]) > 0
          labels: {severity: warning}
          annotations:
            summary: A worker's heartbeat timed out.
            description: It was removed from the ring. Check for a killed pod or a failed node.
        - alert: RingsparCheckpointOld
          expr: ringspar_checkpoint_age_seconds > 300 and ringspar_run_active == 1
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: Run {{ $labels.run }} has stored no checkpoint for over five minutes.
            description: The warnings of `ringspar status` say whether the store is full.
        - alert: RingsparStoreDown
          expr: ringspar_store_up == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The coordinator cannot reach its store.
            description: No state is persisted until Redis is available.
        # Most of the alerts above cannot fire without a coordinator.
        - alert: RingsparCoordinatorDown
          expr: absent(ringspar_store_up)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No coordinator is being scraped.
            description: Read the coordinator's log and its pod's events.
