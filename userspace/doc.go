// Package userspace polices in pure Go, with no privileges and on any system.
//
// An [Engine] runs a whole policy on packets and gives the verdicts of the kernel program, whose
// twin it is: the two share their compiled parameters, their table layout and their hash. Use it
// to police packets that a program handles itself, as from a tun device, or with package
// [github.com/weir/weir/userspace/replay] to try a policy on a capture.
//
// A [Limiter] applies one limit to keys of any type, such as users or API tokens, with the same
// algorithms and arithmetic.
//
// Both take their memory when they are made, allocate nothing as they judge, and start no goroutine.
package userspace
