module github.com/gpuspan/gpuspan/integration

go 1.26.0

require github.com/gpuspan/gpuspan v0.0.0

require github.com/klauspost/compress v1.21.0 // indirect

replace github.com/gpuspan/gpuspan => ..
