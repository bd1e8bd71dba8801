# For `promtool test rules`: each sample alert fires for its trouble, and for nothing that looks like it.
rule_files: [../../samples/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="masterha",instance="gone"}', values: 0x1500}
      - {series: 'up{job="masterha",instance="here"}', values: 1x1500}
      - {series: 'masterha_manager_up{app="stopped"}', values: 0x1500}
      - {series: 'masterha_has_writer{app="stopped"}', values: 0x1500}
      - {series: 'masterha_can_fail_over{app="stopped"}', values: 0x1500}
      - {series: 'masterha_paused{app="stopped"}', values: 0x1500}

      - {series: 'masterha_manager_up{app="paused"}', values: 1x1500}
      - {series: 'masterha_has_writer{app="paused"}', values: 1x1500}
      - {series: 'masterha_can_fail_over{app="paused"}', values: 0x1500}
      - {series: 'masterha_paused{app="paused"}', values: 1x1500}

      - {series: 'masterha_manager_up{app="broken"}', values: 1x1500}
      - {series: 'masterha_has_writer{app="broken"}', values: 0x1500}
      - {series: 'masterha_can_fail_over{app="broken"}', values: 0x1500}
      - {series: 'masterha_paused{app="broken"}', values: 0x1500}
      - {series: 'masterha_move_unfinished{app="broken"}', values: 1x1500}
      - {series: 'masterha_alarms{app="broken"}', values: 1x1500}

      - {series: 'masterha_last_move_timestamp_seconds{app="clean",operation="failover"}', values: 0x1500}
      - {series: 'masterha_last_move_exit_code{app="clean",operation="failover"}', values: 0x1500}
      - {series: 'masterha_last_failover_loss{app="clean",verdict="none lost"}', values: 1x1500}
      - {series: 'masterha_last_move_timestamp_seconds{app="lossy",operation="failover"}', values: 0x1500}
      - {series: 'masterha_last_move_exit_code{app="lossy",operation="failover"}', values: 10x1500}
      - {series: 'masterha_last_failover_loss{app="lossy",verdict="unknown"}', values: 1x1500}

      - {series: 'masterha_server_up{app="a",server="old"}', values: 0x1500}
      - {series: 'masterha_server_info{app="a",server="old",role="retired",version="8"}', values: 1x1500}
      - {series: 'masterha_server_up{app="a",server="down"}', values: 0x1500}
      - {series: 'masterha_server_info{app="a",server="down",role="other",version="8"}', values: 1x1500}
      - {series: 'masterha_replica_receiving{app="a",server="stuck"}', values: 1x1500}
      - {series: 'masterha_replica_applying{app="a",server="stuck"}', values: 0x1500}
      - {series: 'masterha_replica_lag_seconds{app="a",server="slow"}', values: 90x1500}
      - {series: 'masterha_replica_delay_seconds{app="a",server="slow"}', values: 0x1500}
      - {series: 'masterha_replica_lag_seconds{app="a",server="delayed"}', values: 3600x1500}
      - {series: 'masterha_replica_delay_seconds{app="a",server="delayed"}', values: 3600x1500}
      - {series: 'masterha_server_downtime{app="a",server="away"}', values: 1x1500}
      - {series: 'masterha_server_downtime{app="a",server="down"}', values: 0x1500}
      - {series: 'masterha_server_up{app="a",server="away"}', values: 0x1500}
      - {series: 'masterha_replica_applying{app="a",server="away"}', values: 0x1500}
      - {series: 'masterha_replica_lag_seconds{app="a",server="away"}', values: 90x1500}
      - {series: 'masterha_replica_delay_seconds{app="a",server="away"}', values: 0x1500}

      - {series: 'masterha_writers{app="split"}', values: 2x15}
      - {series: 'masterha_writers{app="clean"}', values: 1x15}
      - {series: 'masterha_semi_sync{app="fallen"}', values: 1x3 0x12}
      - {series: 'masterha_semi_sync{app="asynchronous"}', values: 0x15}
      - {series: 'masterha_semi_sync{app="clean"}', values: 1x15}
      - {series: 'masterha_protection{app="unfenced",name="fence",against="two writers"}', values: 0x15}
      - {series: 'masterha_protection{app="clean",name="fence",against="two writers"}', values: 1x15}

    promql_expr_test:
      - expr: count by (alertname, app, server, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="MasterHAManagerDown",instance="gone"}', value: 1}
          - {labels: '{alertname="MasterHAManagerDown",app="stopped"}', value: 1}
          - {labels: '{alertname="MasterHANoWriter",app="broken"}', value: 1}
          - {labels: '{alertname="MasterHATwoWriters",app="split"}', value: 1}
          - {labels: '{alertname="MasterHASemiSyncOff",app="fallen"}', value: 1}
          - {labels: '{alertname="MasterHAProtectionMissing",app="unfenced"}', value: 1}
          - {labels: '{alertname="MasterHACannotFailOver",app="broken"}', value: 1}
          - {labels: '{alertname="MasterHAMoveUnfinished",app="broken"}', value: 1}
          - {labels: '{alertname="MasterHAAlarm",app="broken"}', value: 1}
          - {labels: '{alertname="MasterHAFailoverHappened",app="clean"}', value: 1}
          - {labels: '{alertname="MasterHAFailoverHappened",app="lossy"}', value: 1}
          - {labels: '{alertname="MasterHAMoveIncomplete",app="lossy"}', value: 1}
          - {labels: '{alertname="MasterHACommitsMayBeLost",app="lossy"}', value: 1}
          - {labels: '{alertname="MasterHAServerDown",app="a",server="down"}', value: 1}
          - {labels: '{alertname="MasterHAReplicationStopped",app="a",server="stuck"}', value: 1}
          - {labels: '{alertname="MasterHAReplicaLag",app="a",server="slow"}', value: 1}

      # A day later the news is old, and the pause is not.
      - expr: count by (alertname, app) (ALERTS{alertstate="firing",app=~"clean|lossy|paused"})
        eval_time: 1450m
        exp_samples:
          - {labels: '{alertname="MasterHAPausedForLong",app="paused"}', value: 1}
