# Recording and alert rules; see docs/dashboards.md. They are one group, so that each sees the results of those above it.
#
# No alert has a "for". Those that must persist look back over a recorded series, which a restart of Prometheus keeps.
groups:
  - name: gpuspan
    rules:
      # One series for each process heard from lately. Its workload is NAMESPACE/JOB, or JOB outside Kubernetes. A
      # process of no job is a workload by itself.
      - record: gpuspan:process:info
        expr: |
          group by (instance, rank, workload, gpuspan_job, k8s_namespace_name, k8s_pod_name, host_name, process_pid) (
            group by (instance, rank) (last_over_time(gpuspan_process_running[5m]))
            * on (instance) group_left (workload, gpuspan_job, k8s_namespace_name, k8s_pod_name, host_name, process_pid)
            topk by (instance) (1,
              label_replace(
                label_join(last_over_time(target_info{gpuspan_job!=""}[5m]), "workload", "/", "k8s_namespace_name", "gpuspan_job")
                or
                label_join(last_over_time(target_info{gpuspan_job=""}[5m]), "workload", "/", "job", "host_name", "process_pid"),
                "workload", "$1", "workload", "/(.*)")))

      - record: gpuspan:process:running
        expr: gpuspan:process:info and on (instance) last_over_time(gpuspan_process_running[2m]) == 1

      # The share of time in which a rank only communicates, which is mostly waiting for the others. A context on a GPU
      # that runs no collective has no part in that.
      - record: gpuspan:waiting:ratio2m
        expr: |
          sum by (instance, gpu) (
            rate(gpuspan_gpu_time_seconds_total{state="communication", rank!=""}[2m])
            or label_replace(rate(gpuspan_graph_estimated_time_seconds_total{state="communication"}[2m]), "state", "graph", "", ""))
          * on (instance) group_left (workload, rank, host_name) gpuspan:process:running{rank!=""}
          and on (instance, gpu) rate(gpuspan_class_time_seconds_total{
            class=~"all_reduce|all_gather|reduce_scatter|all_to_all|broadcast|send_receive|collective"}[2m]) > 0

      # The share of time in which such a rank's GPU is idle or only copies.
      - record: gpuspan:starved:ratio2m
        expr: |
          sum by (instance, gpu) (rate(gpuspan_gpu_time_seconds_total{state=~"idle|memory"}[2m]))
          + on (instance, gpu) group_right 0 * gpuspan:waiting:ratio2m

      - record: workload_kernel:gpuspan_runs:median2m
        expr: |
          quantile by (workload, kernel) (0.5,
            sum by (instance, gpu, kernel) (rate(gpuspan_kernel_runs_total{
              kernel!="other", class!~"all_reduce|all_gather|reduce_scatter|all_to_all|broadcast|send_receive|collective"}[2m]) > 0)
            * on (instance) group_left (workload) gpuspan:process:running{rank!=""})

      - record: workload_kernel:gpuspan_duration_seconds:median2m
        expr: |
          quantile by (workload, kernel) (0.5,
            sum by (instance, gpu, kernel) (rate(gpuspan_kernel_time_seconds_total[2m]))
            / sum by (instance, gpu, kernel) (rate(gpuspan_kernel_runs_total[2m]) > 0)
            * on (instance) group_left (workload) gpuspan:process:running{rank!=""})
          and on (workload, kernel) workload_kernel:gpuspan_runs:median2m

      # The share of time that a GPU spends on its kernels beyond what the median rank would need. Only kernels that it
      # runs as often as that rank count, so that a pipeline stage with more to do is not taken for a slow GPU.
      - record: gpuspan:slower_kernels:ratio2m
        expr: |
          sum by (instance, gpu, workload, rank, host_name) (
            (
              sum by (instance, gpu, kernel) (rate(gpuspan_kernel_time_seconds_total[2m]))
              - on (instance, gpu, kernel) group_right
              sum by (instance, gpu, kernel) (rate(gpuspan_kernel_runs_total[2m]))
              * on (instance) group_left (workload, rank, host_name) gpuspan:process:running
              * on (workload, kernel) group_left workload_kernel:gpuspan_duration_seconds:median2m
            ) and on (instance, gpu, kernel) abs(
              sum by (instance, gpu, kernel) (rate(gpuspan_kernel_runs_total[2m]))
              * on (instance) group_left (workload) gpuspan:process:running
              / on (workload, kernel) group_left workload_kernel:gpuspan_runs:median2m - 1) < 0.03)

      # How much longer the median rank waits than this one.
      - record: gpuspan:lag:ratio2m
        expr: |
          clamp_min(quantile by (workload) (0.5, gpuspan:waiting:ratio2m) - on (workload) group_right gpuspan:waiting:ratio2m, 0)

      # The lag where a cause explains at least half of it, and else zero.
      - record: gpuspan:straggling:ratio2m
        labels: {cause: host}
        expr: |
          gpuspan:lag:ratio2m * (
            gpuspan:starved:ratio2m - on (workload) group_left quantile by (workload) (0.5, gpuspan:starved:ratio2m)
            > bool gpuspan:lag:ratio2m / 2)

      - record: gpuspan:straggling:ratio2m
        labels: {cause: gpu}
        expr: gpuspan:lag:ratio2m * (gpuspan:slower_kernels:ratio2m > bool gpuspan:lag:ratio2m / 2)

      - record: workload:gpuspan_step_duration_seconds:median2m
        expr: |
          quantile by (workload) (0.5,
            (histogram_avg(rate(gpuspan_step_duration_seconds[2m])) > 0)
            * on (instance) group_left (workload) gpuspan:process:running)

      # The share of time in which the median GPU that takes steps waits for its host.
      - record: workload:gpuspan_host_busy:median2m
        expr: |
          quantile by (workload) (0.5,
            sum by (instance, gpu) (
              rate(gpuspan_idle_time_seconds_total{cause="host_busy"}[2m]) or 0 * gpuspan_stalls_total)
            * on (instance) group_left (workload) gpuspan:process:running
            and on (instance, gpu) histogram_count(rate(gpuspan_step_duration_seconds[2m])) > 0)

      # A process's present stall. Its series are there only while that lasts.
      - record: gpuspan:stall:seconds
        expr: |
          max by (instance, gpu, stuck) (gpuspan_stall_duration_seconds > 0)
          * on (instance) group_left (workload, rank, host_name) gpuspan:process:running

      # Ranks wait in a collective for as long as one of them saves a checkpoint, so a short stall is no hang.
      - record: workload:gpuspan_hang:seconds
        expr: max by (workload) (gpuspan:stall:seconds) > 180

      # The ranks to look at first in a hang: those of the first kind that the workload has. Collective counts would not
      # do, since they differ between pipeline stages and begin again when an agent restarts.
      - record: gpuspan:hang:suspect
        expr: |
          group by (workload, rank, host_name, instance, why, stuck) (
            label_replace(
              topk by (workload) (8, gpuspan:stall:seconds{stuck!~"(?i).*(nccl|rccl|msccl|shmem|graph).*"}),
              "why", "stuck_in_own_work", "", "")
            or on (workload) label_replace(
              topk by (workload) (8,
                max_over_time(gpuspan:process:running{rank!=""}[30m]) unless on (workload, rank) gpuspan:process:running),
              "why", "gone", "", "")
            or on (workload) label_replace(
              topk by (workload) (8,
                gpuspan:process:running{rank!=""} unless on (workload, rank)
                gpuspan:process:running * on (instance) group_left ()
                (sum by (instance) (rate(gpuspan_gpu_time_seconds_total{state!="idle"}[2m])) > 0.01)),
              "why", "never_entered", "", "")
            or on (workload) label_replace(
              bottomk by (workload) (1,
                max by (instance, gpu, stuck) (timestamp(gpuspan_stall_duration_seconds) - (gpuspan_stall_duration_seconds > 0))
                - on (instance, gpu, stuck) group_right 0 * gpuspan:stall:seconds)
              unless on (workload) (gpuspan:process:running unless on (workload, rank) gpuspan:stall:seconds),
              "why", "stopped_first", "", ""))
          and on (workload) workload:gpuspan_hang:seconds

      - alert: GpuspanJobHung
        expr: workload:gpuspan_hang:seconds
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.workload }} has had GPU work in flight for {{ $value | humanizeDuration }}, and none has finished."

      - alert: GpuspanRankStoppedFirst
        expr: gpuspan:hang:suspect{rank!=""}
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.workload }} hangs, and rank {{ $labels.rank }} on {{ $labels.host_name }}
            {{ if eq $labels.why "gone" }}has ended or gone silent.
            {{- else if eq $labels.why "never_entered" }}is idle: it never entered the collective that the others wait in.
            {{- else if eq $labels.why "stopped_first" }}stopped first, in {{ $labels.stuck }}.
            {{- else }}is stuck in {{ $labels.stuck }}.{{ end }}

      # A hang on the host leaves nothing in flight.
      - alert: GpuspanJobIdle
        expr: |
          max by (workload) (
            sum by (instance) (rate(gpuspan_gpu_time_seconds_total{state!="idle"}[10m]))
            * on (instance) group_left (workload) gpuspan:process:running{rank!=""}) == 0
          and on (workload) last_over_time(workload:gpuspan_step_duration_seconds:median2m[1d])
          and on (workload) (gpuspan:process:running and gpuspan:process:running offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload }} took steps earlier, and none of its ranks has used its GPU for 10 minutes."

      - alert: GpuspanStraggler
        expr: |
          gpuspan:straggling:ratio2m
          and min_over_time(gpuspan:straggling:ratio2m[5m]) > 0.05 and gpuspan:straggling:ratio2m offset 5m > 0.05
        labels: {severity: warning}
        annotations:
          summary: >-
            The other ranks of {{ $labels.workload }} wait {{ $value | humanizePercentage }} of the time for rank
            {{ $labels.rank }} on {{ $labels.host_name }}, whose {{ if eq $labels.cause "gpu" }}GPU{{ else }}host{{ end }} is slow.

      - alert: GpuspanSlowGPU
        expr: |
          gpuspan:slower_kernels:ratio2m
          and min_over_time(gpuspan:slower_kernels:ratio2m[5m]) > 0.08 and gpuspan:slower_kernels:ratio2m offset 5m > 0.08
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.gpu }} on {{ $labels.host_name }} loses {{ $value | humanizePercentage }} of its time by running the
            same kernels more slowly than the other GPUs of {{ $labels.workload }}.

      - alert: GpuspanInputBound
        expr: |
          workload:gpuspan_host_busy:median2m
          and min_over_time(workload:gpuspan_host_busy:median2m[5m]) > 0.2 and workload:gpuspan_host_busy:median2m offset 5m > 0.2
        labels: {severity: info}
        annotations:
          summary: "The GPUs of {{ $labels.workload }} wait for their hosts {{ $value | humanizePercentage }} of the time, as with a slow data loader."

      - alert: GpuspanStepTimeRegression
        expr: |
          min_over_time(workload:gpuspan_step_duration_seconds:median2m[5m])
          / quantile_over_time(0.5, workload:gpuspan_step_duration_seconds:median2m[6h] offset 5m) - 1 > 0.15
          and workload:gpuspan_step_duration_seconds:median2m
          and workload:gpuspan_step_duration_seconds:median2m offset 5m
            > 1.15 * quantile_over_time(0.5, workload:gpuspan_step_duration_seconds:median2m[6h] offset 5m)
        labels: {severity: warning}
        annotations:
          summary: "The steps of {{ $labels.workload }} take at least {{ $value | humanizePercentage }} longer than is usual for it."

      - alert: GpuspanDataLoss
        expr: |
          sum by (workload, host_name, reason) (
            increase(gpuspan_records_lost_total{reason=~"vendor_loss|ring_full|malformed"}[5m])
            * on (instance) group_left (workload, host_name) gpuspan:process:info) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            About {{ $value | humanize }} records of {{ $labels.workload }} on {{ $labels.host_name }} were lost in five minutes
            ({{ $labels.reason }}). That time shows as unobserved.

      - alert: GpuspanExportFailing
        expr: sum by (host_name, signal) (increase(gpuspan_agent_exports_total{outcome!="sent"}[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host_name }} could not send some of its {{ $labels.signal }}. Its log has the cause."
