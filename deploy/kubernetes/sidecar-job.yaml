# A Job with gpuspan as a native sidecar (Kubernetes 1.29 or later). It passes the restricted Pod Security level.
# Change the two images, the command and the endpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: gpuspan
          image: gpuspan:0.1.0
          # This makes it a sidecar: it starts first, gets SIGTERM when the work is done, and does not keep the Job open.
          restartPolicy: Always
          args:
            - agent
            - --socket=/run/gpuspan/agent.sock
            - --install-shims=/run/gpuspan/shims
            - --listen=:9464
            - --pause-file=/etc/gpuspan/paused
            - --log-format=json
          env:
            - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://collector.monitoring:4318"}
            - name: GPUSPAN_JOB
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
            - name: GPUSPAN_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: GPUSPAN_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: GPUSPAN_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: GPUSPAN_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          # The work starts once the shims are in place. There is no readiness probe, which could take the pod out of
          # its Services.
          startupProbe:
            httpGet: {path: /readyz, port: 9464}
            periodSeconds: 1
            failureThreshold: 60
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gpuspan, mountPath: /run/gpuspan}
            - {name: gpuspan-pause, mountPath: /etc/gpuspan, readOnly: true}
      containers:
        - name: train
          image: your-training-image
          command: [python, train.py]
          env:
            - {name: GPUSPAN_SOCKET, value: /run/gpuspan/agent.sock}
            - {name: GPUSPAN_PAUSE_FILE, value: /etc/gpuspan/paused}
            # Write arm64 on Arm.
            - {name: CUDA_INJECTION64_PATH, value: /run/gpuspan/shims/current/amd64/libgpuspan-front.so}
            - {name: NVTX_INJECTION64_PATH, value: $(CUDA_INJECTION64_PATH)}
            # This replaces the image's own LD_PRELOAD. If it has one, put that first, with a colon.
            - {name: LD_PRELOAD, value: $(CUDA_INJECTION64_PATH)}
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: gpuspan, mountPath: /run/gpuspan, readOnly: true}
            - {name: gpuspan-pause, mountPath: /etc/gpuspan, readOnly: true}
      volumes:
        - name: gpuspan
          emptyDir: {}
        - name: gpuspan-pause
          configMap: {name: gpuspan-pause, optional: true}
