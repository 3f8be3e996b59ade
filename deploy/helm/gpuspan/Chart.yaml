apiVersion: v2
name: gpuspan
description: An always-on GPU activity profiler, as an agent on every GPU node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
