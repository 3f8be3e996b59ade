global:
  evaluation_interval: 30s
rule_files: [rules.yaml]
storage:
  tsdb:
    # For gpuspan replay, which sends the past.
    out_of_order_time_window: 24h
