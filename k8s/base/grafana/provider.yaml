apiVersion: 1
providers:
  - name: ringspar
    type: file
    folder: ringspar
    options:
      path: /etc/grafana/dashboards
