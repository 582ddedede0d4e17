# A range outlasts the run that filled it, so every rule also needs a current sample.
groups:
  - name: perilune
    rules:
      # High alone is not enough: a new critic starts far from the returns, and then closes in.
      - alert: PeriluneQBiasGrowing
        expr: |
          perilune_q_bias_normalized > 0.5
          and
          avg_over_time(perilune_q_bias_normalized[5m])
            - avg_over_time(perilune_q_bias_normalized[5m] offset 10m) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} over-estimates Q more and more. Try td3 or a lower learning rate."

      # Differences, since a ratio turns over for negative returns. The second test keeps noise
      # quiet where the best return is near zero.
      - alert: PeriluneReturnCollapsed
        expr: |
          perilune_eval_best_return - perilune_eval_return > abs(perilune_eval_best_return) / 2
          and
          perilune_eval_best_return - perilune_eval_return
            > (perilune_eval_best_return - min_over_time(perilune_eval_return[1d])) / 4
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} scores far below its best. checkpoints/best keeps that policy."

      # With the ratio off, one side can stop while the other goes on.
      - alert: PeriluneRunStalled
        expr: |
          (
            changes(perilune_env_steps_total[2m]) == 0
            or
            (changes(perilune_updates_total[2m]) == 0 and perilune_updates_total > 0)
          )
          and
          perilune_env_steps_total < perilune_env_steps_wanted
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped stepping or updating. See `perilune status`."

      # Counts minutes with restarts, so that many workers lost with one node count once.
      - alert: PeriluneWorkersRestarting
        expr: |
          changes(perilune_restarts_total{role="worker"}[15m:1m]) >= 3
          and
          perilune_restarts_total{role="worker"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing workers. See its faults.log."

      # The age is absent until the first checkpoint.
      - alert: PeriluneCheckpointOld
        expr: |
          (perilune_checkpoint_age_seconds or perilune_uptime_seconds)
            > 2 * perilune_checkpoint_interval_seconds + 120
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overdue for a checkpoint. Check its storage."

      - alert: PeriluneRunDown
        expr: up{job="perilune"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Resume it, or delete its target file."
