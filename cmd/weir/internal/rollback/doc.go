// Package rollback has the watchdog: the process that undoes a change at its deadline, unless the
// operator confirms it.
//
// What to undo, and when, is in the attachment's record, so weir run and the next change can do it too.
// The watchdog is there for a host on which neither comes. It has a session of its own, and is started
// before the change, which may cut the operator off at once.
package rollback
