//go:build !(amd64 || arm64) || !gc || purego

package prefetch

import "unsafe"

// Lines does nothing here, which only costs speed.
func Lines(_, _, _ unsafe.Pointer) {}
