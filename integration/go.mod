module github.com/gpuspan/gpuspan/integration

go 1.26.0

require github.com/gpuspan/gpuspan v0.0.0

require (
	github.com/klauspost/compress v1.21.0 // indirect
	go.yaml.in/yaml/v3 v3.0.6 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace github.com/gpuspan/gpuspan => ..
