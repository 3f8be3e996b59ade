{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpuspan
  namespace: {{ .Release.Namespace }}
  labels: {{ include "gpuspan.labels" . | fromYaml | merge (deepCopy .Values.podMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "gpuspan.labels" . | nindent 6 }}
  scrapeProtocols: [PrometheusProto]
  scrapeNativeHistograms: true
  podMetricsEndpoints:
    # Each process has its own job and instance labels.
    - {port: metrics, interval: 15s, honorLabels: true}
{{- end }}
