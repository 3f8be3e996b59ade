apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuspan-pause
  namespace: {{ .Release.Namespace }}
  labels: {{- include "gpuspan.labels" . | nindent 4 }}
{{- /* Helm does not own a key that it does not write, so an upgrade leaves a pause made with kubectl alone. */}}
{{- with .Values.pause }}
data:
  paused: {{ join "\n" . | quote }}
{{- end }}
