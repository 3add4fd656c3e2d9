// Package rollback undoes a change to an interface's policy unless the operator confirms it.
//
// A watchdog process, in a session of its own, holds the policy from before the change. It is
// started first, because the change may cut the operator off at once. A ticket file stands for
// the open question, and whoever removes it has answered: Confirm, or the watchdog when time is up.
package rollback
