//go:build !cgo

package launch

// inheritedSignals returns the signals that were ignored when this process began, of those that Go's runtime leaves as
// it finds them: SIGHUP, SIGINT and job control's. Only C code runs early enough to see the rest.
func inheritedSignals() (ignored, blocked signalSet) { return statusSignals("self", "SigIgn"), 0 }
