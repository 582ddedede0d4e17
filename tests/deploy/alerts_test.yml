# For `promtool test rules`. A sample is a minute, and each instance is one case:
# those that an expectation does not list must stay quiet.
rule_files: [../../deploy/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: Q-bias growing
    interval: 1m
    input_series:
      - {series: 'perilune_q_bias_normalized{instance="growing"}', values: 0+0.05x30}
      - {series: 'perilune_q_bias_normalized{instance="high-but-level"}', values: 2x30}
      - {series: 'perilune_q_bias_normalized{instance="closing-in"}', values: 3-0.05x30}
      - {series: 'perilune_q_bias_normalized{instance="rising-to-zero"}', values: -1.5+0.05x30}
      - {series: 'perilune_q_bias_normalized{instance="one-spike"}', values: 0x27 5 5 0}
      - {series: 'perilune_q_bias_normalized{instance="ended"}', values: 0+0.05x28 stale}
    alert_rule_test:
      - {alertname: PeriluneQBiasGrowing, eval_time: 12m, exp_alerts: []}
      - alertname: PeriluneQBiasGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: growing, severity: warning}
            exp_annotations:
              summary: growing over-estimates Q more and more. Try td3 or a lower learning rate.

  - name: return collapsed
    interval: 1m
    input_series:
      - {series: 'perilune_eval_return{instance="positive"}', values: -600 250x8 -50x10}
      - {series: 'perilune_eval_best_return{instance="positive"}', values: -600 250x19}
      - {series: 'perilune_eval_return{instance="negative"}', values: -1300 -150x8 -900x10}
      - {series: 'perilune_eval_best_return{instance="negative"}', values: -1300 -150x19}
      - {series: 'perilune_eval_return{instance="negative-at-best"}', values: -150x20}
      - {series: 'perilune_eval_best_return{instance="negative-at-best"}', values: -150x20}
      - {series: 'perilune_eval_return{instance="negative-noise"}', values: -150x9 -190x10}
      - {series: 'perilune_eval_best_return{instance="negative-noise"}', values: -150x20}
      - {series: 'perilune_eval_return{instance="noise-near-zero"}', values: -6 -0.1x8 -0.5x10}
      - {series: 'perilune_eval_best_return{instance="noise-near-zero"}', values: -6 -0.1x19}
      - {series: 'perilune_eval_return{instance="recovered"}', values: 250x15 -50x2 240x1}
      - {series: 'perilune_eval_best_return{instance="recovered"}', values: 250x20}
    alert_rule_test:
      - {alertname: PeriluneReturnCollapsed, eval_time: 12m, exp_alerts: []}
      - alertname: PeriluneReturnCollapsed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: positive, severity: warning}
            exp_annotations:
              summary: positive scores far below its best. checkpoints/best keeps that policy.
          - exp_labels: {instance: negative, severity: warning}
            exp_annotations:
              summary: negative scores far below its best. checkpoints/best keeps that policy.

  - name: run stalled
    interval: 1m
    input_series:
      - {series: 'perilune_env_steps_total{instance="no-steps"}', values: 0+10x5 50x9}
      - {series: 'perilune_updates_total{instance="no-steps"}', values: 0+10x15}
      - {series: 'perilune_env_steps_wanted{instance="no-steps"}', values: 1000x15}
      - {series: 'perilune_env_steps_total{instance="no-updates"}', values: 0+10x15}
      - {series: 'perilune_updates_total{instance="no-updates"}', values: 0+10x5 50x9}
      - {series: 'perilune_env_steps_wanted{instance="no-updates"}', values: 1000x15}
      - {series: 'perilune_env_steps_total{instance="healthy"}', values: 0+10x15}
      - {series: 'perilune_updates_total{instance="healthy"}', values: 0+10x15}
      - {series: 'perilune_env_steps_wanted{instance="healthy"}', values: 1000x15}
      - {series: 'perilune_env_steps_total{instance="warming-up"}', values: 0+10x15}
      - {series: 'perilune_updates_total{instance="warming-up"}', values: 0x15}
      - {series: 'perilune_env_steps_wanted{instance="warming-up"}', values: 1000x15}
      - {series: 'perilune_env_steps_total{instance="last-evaluation"}', values: 1000x15}
      - {series: 'perilune_updates_total{instance="last-evaluation"}', values: 1000x15}
      - {series: 'perilune_env_steps_wanted{instance="last-evaluation"}', values: 1000x15}
    alert_rule_test:
      - {alertname: PeriluneRunStalled, eval_time: 8m, exp_alerts: []}
      - alertname: PeriluneRunStalled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: no-steps, severity: critical}
            exp_annotations:
              summary: no-steps has stopped stepping or updating. See `perilune status`.
          - exp_labels: {instance: no-updates, severity: critical}
            exp_annotations:
              summary: no-updates has stopped stepping or updating. See `perilune status`.

  - name: workers restarting
    interval: 1m
    input_series:
      - {series: 'perilune_restarts_total{instance="crashing", role="worker"}', values: 0+1x5 5x24}
      - {series: 'perilune_restarts_total{instance="lost-a-node", role="worker"}', values: 0x3 9 16x25}
      - {series: 'perilune_restarts_total{instance="resumed", role="worker"}', values: 40x3 _ 39x25}
      - {series: 'perilune_restarts_total{instance="other-role", role="learner"}', values: 0+1x30}
      - {series: 'perilune_restarts_total{instance="ended", role="worker"}', values: 0+1x5 stale}
    alert_rule_test:
      - alertname: PeriluneWorkersRestarting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: crashing, role: worker, severity: warning}
            exp_annotations:
              summary: crashing keeps losing workers. See its faults.log.
      - {alertname: PeriluneWorkersRestarting, eval_time: 30m, exp_alerts: []}

  - name: checkpoint old
    interval: 1m
    input_series:
      - {series: 'perilune_checkpoint_age_seconds{instance="old"}', values: 0+60x10}
      - {series: 'perilune_uptime_seconds{instance="old"}', values: 900+60x10}
      - {series: 'perilune_checkpoint_interval_seconds{instance="old"}', values: 60x10}
      - {series: 'perilune_uptime_seconds{instance="never"}', values: 0+60x10}
      - {series: 'perilune_checkpoint_interval_seconds{instance="never"}', values: 60x10}
      - {series: 'perilune_checkpoint_age_seconds{instance="fresh"}', values: 30x10}
      - {series: 'perilune_uptime_seconds{instance="fresh"}', values: 900+60x10}
      - {series: 'perilune_checkpoint_interval_seconds{instance="fresh"}', values: 60x10}
      - {series: 'perilune_uptime_seconds{instance="hourly"}', values: 0+60x10}
      - {series: 'perilune_checkpoint_interval_seconds{instance="hourly"}', values: 3600x10}
    alert_rule_test:
      - {alertname: PeriluneCheckpointOld, eval_time: 4m, exp_alerts: []}
      - alertname: PeriluneCheckpointOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: old, severity: warning}
            exp_annotations:
              summary: old is overdue for a checkpoint. Check its storage.
          - exp_labels: {instance: never, severity: warning}
            exp_annotations:
              summary: never is overdue for a checkpoint. Check its storage.

  - name: run down
    interval: 1m
    input_series:
      - {series: 'up{job="perilune", instance="killed"}', values: 1x2 0x2}
      - {series: 'up{job="perilune", instance="missed-a-scrape"}', values: 1x4 0}
      - {series: 'up{job="perilune", instance="resumed"}', values: 1 0x2 1x1}
      - {series: 'up{job="perilune", instance="ended"}', values: 1x2 stale}
      - {series: 'up{job="node", instance="not-a-run"}', values: 0x5}
    alert_rule_test:
      - alertname: PeriluneRunDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: perilune, instance: killed, severity: critical}
            exp_annotations:
              summary: killed does not answer. Resume it, or delete its target file.
