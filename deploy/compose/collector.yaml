receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}

processors:
  memory_limiter: {check_interval: 1s, limit_mib: 1024}
  batch: {send_batch_size: 2048, send_batch_max_size: 4096}

exporters:
  otlphttp/prometheus:
    endpoint: http://prometheus:9090/api/v1/otlp
    # Prometheus refuses a sample that overtakes another of its series.
    sending_queue: {num_consumers: 1}
  otlphttp/tempo:
    endpoint: http://tempo:4318

service:
  pipelines:
    metrics: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp/prometheus]}
    traces: {receivers: [otlp], processors: [memory_limiter, batch], exporters: [otlphttp/tempo]}
  telemetry:
    metrics: {level: none}
