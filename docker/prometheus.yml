# Prometheus under Compose. Only discovery differs from k8s/base/prometheus/prometheus.yml.
global:
  scrape_interval: 2s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ringspar-coordinator
    static_configs:
      - targets: ["ringspar-coordinator:9100"]
  - job_name: ringspar-worker
    dns_sd_configs:
      - {names: [ringspar-worker], type: A, port: 9100, refresh_interval: 5s}
