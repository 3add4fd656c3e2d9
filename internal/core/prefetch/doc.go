// Package prefetch starts cache misses without waiting for them, which Go cannot say by itself.
package prefetch
