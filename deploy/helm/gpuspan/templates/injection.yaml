{{- if .Values.injection.enabled }}
{{- $api := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $api = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- if not $api }}
{{- fail "injection.enabled needs the MutatingAdmissionPolicy API (v1beta1 or v1). Turn that on in the cluster, or for helm template add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end }}
{{- $front := "/var/lib/gpuspan/native/libgpuspan-front.so" }}
{{- $preload := .Values.injection.preload }}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: gpuspan
  labels: {{- include "gpuspan.labels" . | nindent 4 }}
spec:
  # A pod that this policy cannot change starts as it is.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: gpuspan.io/inject, operator: NotIn, values: ["false"]}
    namespaceSelector:
      matchExpressions:
        - {key: gpuspan.io/inject, operator: NotIn, values: ["false"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote .Release.Namespace }}]}
        # These levels would refuse the pod for the hostPath volumes that it gets here.
        - {key: pod-security.kubernetes.io/enforce, operator: NotIn, values: [baseline, restricted]}
        {{- range .Values.injection.namespaceExpressions }}
        - {{ toJson . }}
        {{- end }}
  matchConditions:
    - name: volume-names-are-free
      expression: "!object.spec.?volumes.orValue([]).exists(v, v.name.matches('^gpuspan-(socket|shims|preload|pause)$'))"
    # A pod with a user namespace fails to start where the kernel cannot make idmapped mounts of the node's folders.
    - name: in-the-nodes-user-namespace
      expression: object.spec.?hostUsers.orValue(true) == true
  variables:
    # The indexes of the GPU containers, less those that have a profiler, or a mount at or above one of our folders.
    - name: chosen
      expression: >-
        object.spec.containers.transformList(i, c,
          c.?resources.?limits.orValue({}).exists(r,
            r.startsWith({{ quote .Values.injection.resourcePrefix }}) && string(c.resources.limits[r]) != '0') &&
          !c.?env.orValue([]).exists(e, e.name in ['GPUSPAN_SOCKET', 'CUDA_INJECTION64_PATH']) &&
          !c.?volumeMounts.orValue([]).exists(m,
            m.mountPath.matches('^/(etc|run|var|var/run|var/lib)?/?$|^/(etc|run|var/run|var/lib)/gpuspan(/|$)')),
          i)
    - name: jobLabels
      expression: >-
        ['jobset.sigs.k8s.io/jobset-name', 'training.kubeflow.org/job-name', 'batch.kubernetes.io/job-name']
          .filter(label, label in object.metadata.?labels.orValue({}))
    - name: volumes
      expression: >-
        [
          {{ template "gpuspan.hostVolume" list "socket" "/run/gpuspan" "DirectoryOrCreate" }},
          {{ template "gpuspan.hostVolume" list "shims" "/var/lib/gpuspan" "DirectoryOrCreate" }},
          {{- if $preload }}
          {{ template "gpuspan.hostVolume" list "preload" "/var/lib/gpuspan/ld.so.preload" "FileOrCreate" }},
          {{- end }}
          {'name': dyn('gpuspan-pause'), 'configMap': dyn({'name': dyn('gpuspan-pause'), 'optional': dyn(true)})}
        ]
    - name: mounts
      expression: >-
        [
          ['socket', '/run/gpuspan'],
          ['shims', '/var/lib/gpuspan'],
          {{- if $preload }}
          ['preload', '/etc/ld.so.preload'],
          {{- end }}
          ['pause', '/etc/gpuspan']
        ].map(m, {'name': dyn('gpuspan-' + m[0]), 'mountPath': dyn(m[1]), 'readOnly': dyn(true)})
    - name: env
      expression: >-
        [
          ['GPUSPAN_SOCKET', '/run/gpuspan/agent.sock'],
          ['GPUSPAN_PAUSE_FILE', '/etc/gpuspan/paused'],
          ['CUDA_INJECTION64_PATH', '{{ $front }}'],
          ['NVTX_INJECTION64_PATH', '{{ $front }}']
        ].map(e, {'name': dyn(e[0]), 'value': dyn(e[1])}) + ([
          ['GPUSPAN_POD_NAME', 'metadata.name'],
          ['GPUSPAN_POD_NAMESPACE', 'metadata.namespace'],
          ['GPUSPAN_POD_UID', 'metadata.uid'],
          ['GPUSPAN_NODE_NAME', 'spec.nodeName']
        ] + (size(variables.jobLabels) == 0 ? [] : [
          ['GPUSPAN_JOB', "metadata.labels['" + variables.jobLabels[0] + "']"]
        ])).map(e, {'name': dyn(e[0]), 'valueFrom': dyn({'fieldRef': {'fieldPath': e[1]}})})
  mutations:
    # What a container has already stays, and wins.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.chosen) == 0 ? [] :
          [JSONPatch{op: 'add', path: '/spec/volumes', value: object.spec.?volumes.orValue([]) + variables.volumes}] +
          variables.chosen.map(i, JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/volumeMounts',
            value: object.spec.containers[i].?volumeMounts.orValue([]) + variables.mounts.filter(m,
              !object.spec.containers[i].?volumeMounts.orValue([]).exists(own, own.mountPath == m.mountPath))}) +
          variables.chosen.map(i, JSONPatch{op: 'add', path: '/spec/containers/' + string(i) + '/env',
            value: object.spec.containers[i].?env.orValue([]) + variables.env.filter(e,
              !object.spec.containers[i].?env.orValue([]).exists(own, own.name == e.name))})
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: gpuspan
  labels: {{- include "gpuspan.labels" . | nindent 4 }}
spec:
  policyName: gpuspan
{{- end }}
