# Alert rules for MasterHA's /metrics. They expect the scrape job to be named "masterha", as in prometheus.yml.
groups:
  - name: masterha
    rules:
      - alert: MasterHAManagerDown
        expr: up{job="masterha"} == 0 or masterha_manager_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No manager is running for {{ or $labels.app $labels.instance }}, so nothing would fail over"

      - alert: MasterHANoWriter
        expr: masterha_has_writer == 0 and masterha_manager_up == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.app }} is known to take writes"

      - alert: MasterHATwoWriters
        expr: masterha_writers > 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} servers of {{ $labels.app }} take writes"

      # Only for a cluster that has had semi-sync within a week.
      - alert: MasterHASemiSyncOff
        expr: masterha_semi_sync == 0 and max_over_time(masterha_semi_sync[7d]) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Commits of {{ $labels.app }} no longer wait for a replica, and can be lost with the master's host"

      # Leave out what you do without on purpose, as in masterha_protection{name!="lossless_semi_sync"}.
      - alert: MasterHAProtectionMissing
        expr: masterha_protection == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} lacks {{ $labels.name }} against {{ $labels.against }}; the health check says why"

      - alert: MasterHACannotFailOver
        expr: masterha_can_fail_over == 0 and masterha_manager_up == 1 and masterha_paused == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} could not fail over now; the status page says why"

      - alert: MasterHAPausedForLong
        expr: masterha_paused == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Failover of {{ $labels.app }} has been paused for two hours"

      - alert: MasterHAMoveUnfinished
        expr: masterha_move_unfinished == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A failover or switchover of {{ $labels.app }} is unfinished"

      - alert: MasterHAAlarm
        expr: masterha_alarms > 0
        labels: {severity: critical}
        annotations:
          summary: "Writes or commits of {{ $labels.app }} are at risk: the status page says why"

      - alert: MasterHAFailoverHappened
        expr: time() - masterha_last_move_timestamp_seconds{operation="failover"} < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has had a failover in the last hour; read its report"

      - alert: MasterHAMoveIncomplete
        expr: masterha_last_move_exit_code != 0 and time() - masterha_last_move_timestamp_seconds < 3600
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.operation }} of {{ $labels.app }} ended with exit code {{ $value }}"

      - alert: MasterHACommitsMayBeLost
        expr: >
          masterha_last_failover_loss{verdict!="none lost"}
          and ignoring (verdict, operation) time() - masterha_last_move_timestamp_seconds{operation="failover"} < 86400
        labels: {severity: critical}
        annotations:
          summary: "The failover of {{ $labels.app }} has the loss verdict '{{ $labels.verdict }}'; keep the old master's disk"

      - alert: MasterHAServerDown
        expr: >
          masterha_server_up == 0 unless masterha_server_downtime == 1
          unless ignoring (role, source, version) masterha_server_info{role="retired"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} of {{ $labels.app }} does not answer"

      - alert: MasterHAReplicationStopped
        expr: (masterha_replica_receiving == 0 or masterha_replica_applying == 0) unless masterha_server_downtime == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} of {{ $labels.app }} is not replicating"

      - alert: MasterHAReplicaLag
        expr: masterha_replica_lag_seconds - masterha_replica_delay_seconds > 60 unless masterha_server_downtime == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} of {{ $labels.app }} is {{ $value }} s further behind than it should be"
