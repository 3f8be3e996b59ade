package main

import (
	"strings"
	"testing"
	"time"
)

func TestCaptureMoments(t *testing.T) {
	now := time.Date(2027, 1, 31, 23, 59, 50, 0, time.FixedZone("", 2*3600))
	for value, want := range map[string]time.Duration{
		"":                     0,
		"23:59:40":             -10 * time.Second,
		"23:59:40.25":          -9750 * time.Millisecond,
		"00:00:05":             15 * time.Second,
		"23:58":                -110 * time.Second,
		"2027-01-31T21:59:00Z": -50 * time.Second,
		"2027-01-31 23:59:00":  -50 * time.Second,
		"1801432790.5":         500 * time.Millisecond,
	} {
		if got, err := parseMoment(value, now); err != nil || got.Sub(now) != want {
			t.Errorf("%q is %v from now (%v), want %v", value, got.Sub(now), err, want)
		}
	}
	for value, want := range map[string]string{"5": "not a time", "25:00": "not a time", "NaN": "not a time", "2027-01-31T23:59:50Z": "time zone"} {
		if _, err := parseMoment(value, now); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v", value, err)
		}
	}
}
