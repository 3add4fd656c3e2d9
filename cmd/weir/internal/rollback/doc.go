// Package rollback undoes a change to an interface's policy unless the operator confirms it.
//
// A watchdog process, in a session of its own, holds the policy from before the change. It is
// started first, because the change may cut the operator off at once. A ticket file stands for
// the open question. Confirm answers it by removing the file, and the watchdog by renaming it, so
// only one of them can win. The watchdog answers only while it is the interface's only writer, so
// no new change can take the unconfirmed policy for one to go back to. If the undoing fails, it
// gives the ticket its name back and tries again.
package rollback
