//go:build (amd64 || arm64) && gc && !purego

package prefetch

import "unsafe"

// Lines asks for the cache lines at three addresses. It reads nothing, so it needs no lock.
//
//go:noescape
func Lines(a, b, c unsafe.Pointer)
