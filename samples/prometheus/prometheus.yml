# For a Prometheus on the manager's host, with http_listen=9306. One target covers all clusters of a --conf_dir.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: masterha
    static_configs:
      - targets: ["127.0.0.1:9306"]
