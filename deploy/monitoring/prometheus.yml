# Prometheus expands neither ~ nor variables in paths, and reads them from this file's folder.
# So this file and alerts.yml go beside the runs' `targets` folder: see docs/metrics.md.
global:
  scrape_interval: 5s
  evaluation_interval: 10s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: perilune
    file_sd_configs:
      - files: ["targets/*.json"]
        # Changes are seen at once, unless the folder was made after Prometheus started.
        refresh_interval: 10s
