// Package activity defines the vendor-neutral records that every source produces and every view consumes.
package activity
