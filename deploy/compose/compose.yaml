# A back end to try gpuspan with. It has no passwords, so its ports are on the loopback interface.
name: gpuspan

services:
  collector:
    image: otel/opentelemetry-collector:0.139.0
    command: [--config=/etc/collector.yaml]
    volumes: [./collector.yaml:/etc/collector.yaml:ro]
    ports: [127.0.0.1:4317:4317, 127.0.0.1:4318:4318]
    depends_on: [prometheus, tempo]

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      - --enable-feature=exemplar-storage
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ../prometheus/rules.yaml:/etc/prometheus/rules.yaml:ro
      - prometheus:/prometheus
    ports: [127.0.0.1:9090:9090]

  tempo:
    image: grafana/tempo:2.9.0
    command: [-config.file=/etc/tempo.yaml]
    volumes:
      - ./tempo.yaml:/etc/tempo.yaml:ro
      - tempo:/var/tempo

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # Links into Tempo open Explore, which a Viewer may not use.
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/gpuspan/dashboards/fleet.json
    volumes:
      - ./grafana-datasources.yaml:/etc/grafana/provisioning/datasources/gpuspan.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/gpuspan.yaml:ro
      - ../grafana/dashboards:/etc/gpuspan/dashboards:ro
    ports: [127.0.0.1:3000:3000]
    depends_on: [prometheus, tempo]

volumes:
  prometheus:
  tempo:
