apiVersion: 1
datasources:
  - name: Prometheus
    # The dashboards refer to this uid.
    uid: ringspar-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      # The scrape interval, from which Grafana derives $__rate_interval.
      timeInterval: 2s
