package loader

import (
	"time"

	"github.com/weir/weir/policer"
)

// ApplyOptions are those of one [Attachment.ApplyWith].
type ApplyOptions struct {
	// Approve and ConfirmWithin are as in [Options].
	Approve       func(Plan) error
	ConfirmWithin time.Duration
	// Parser reads the files that the changes name.
	Parser policer.Parser
	// SkipUnmatched leaves out a change that names no rule and finds none, in place of failing.
	SkipUnmatched bool
}

// A State says where an attachment's live changes and bans are kept, so that they outlast it.
// Without one they end with the attachment.
type State struct {
	// Folder is the absolute path of the state folder. Several processes may share it.
	Folder string
	// Together has the names and globs that select the interfaces, if they are together. With those, or
	// else with the interface's name, Attach finds what an earlier attachment had, and restores it.
	Together []string
	// Report, if set, is told when the folder is damaged or cannot be written. The policy goes on
	// running, and Attach with Reload saves it once that is possible.
	Report func(error)
}

// LiveStatus says how the running policy stands to the one that was attached.
type LiveStatus struct {
	// Changes is the length of [Attachment.Changes].
	Changes int
	// Deadline, unless zero, is when the change to the policy that has not been confirmed is undone.
	// BansDeadline is the same for bans.
	Deadline, BansDeadline time.Time
}
