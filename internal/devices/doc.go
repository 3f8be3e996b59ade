// Package devices reads what GPUs say of themselves: memory, load, power, heat, errors and traffic.
//
// A Monitor asks a source, which is NVML, loaded at run time. Metrics names every value, after OpenTelemetry's hw.*
// conventions where they have a name for it. A value that a GPU cannot give is absent from its Reading.
package devices
