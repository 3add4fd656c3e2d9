// Package policer says what a policy means, apart from any engine that enforces it.
//
// A [Policy] is a list of rules. A [Rule] selects packets with a [Match], tells their flows
// apart by some [Fields], and holds each flow to a [Limit]; an [Override] gives some flows
// another. Read a policy from YAML with [Parse] or [ParseFile], or build one in Go: a field
// left at zero takes its default, and [Policy.Validate] applies the same checks to both.
//
// An [Engine] judges each [Packet] and returns a [Decision]. Package userspace has one in pure
// Go, and package loader puts a policy on a Linux interface. Both count in [Stats].
//
// Everything here is a plain value without locks. Use [Policy.Clone] before changing a policy
// that another goroutine reads.
package policer
