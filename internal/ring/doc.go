// Package ring reads the shared-memory ring that a shim fills. The protocol is defined in native/shared/protocol.h.
//
// The other side may be broken or hostile, and can write to the ring at any time. So everything is copied out before
// it is checked, and nothing is used unchecked.
package ring
