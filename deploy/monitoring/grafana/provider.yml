apiVersion: 1
providers:
  - name: Perilune
    type: file
    options:
      path: /etc/grafana/dashboards
