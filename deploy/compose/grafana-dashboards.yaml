apiVersion: 1
providers:
  - name: gpuspan
    folder: gpuspan
    type: file
    options: {path: /etc/gpuspan/dashboards}
