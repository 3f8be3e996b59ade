// Package integration sends recordings through the gpuspan command to a real Prometheus and a real Jaeger, and reads
// the numbers back. The modules under servers pin their versions; the tests build them into build/tools.
package integration
