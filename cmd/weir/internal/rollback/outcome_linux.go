package rollback

import (
	"encoding/json"
	"fmt"
	"log/syslog"
	"os"
	"time"

	"github.com/weir/weir/internal/text/terminal"
	"github.com/weir/weir/loader"
)

// The kinds of warning that a rollback leaves.
const (
	// Undone says that the running policy is the one that a rollback put back.
	Undone = "rolled_back"
	// Failed says that a change is still in force, unconfirmed, after its time.
	Failed = "rollback_failed"
)

// Warnings returns how the last rollback went, unless the policy has been changed since.
func (s Subject) Warnings() []loader.Warning {
	file, err := folder.Open(s.name(outcomeFile), os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	var outcome loader.Warning
	if json.NewDecoder(file).Decode(&outcome) != nil {
		return nil
	}
	return []loader.Warning{outcome}
}

// Forget ends the warning about the last rollback.
func (s Subject) Forget() { folder.Remove(s.name(outcomeFile)) }

// Warnings is [Subject.Warnings] for an interface's name.
func Warnings(dev string, d loader.Direction) []loader.Warning {
	if _, s, err := lookUp(dev, d); err == nil {
		return s.Warnings()
	}
	return nil
}

// Forget is [Subject.Forget] for an interface's name.
func Forget(dev string, d loader.Direction) {
	if _, s, err := lookUp(dev, d); err == nil {
		s.Forget()
	}
}

// record leaves the outcome for weir status and weir run. They see the old one or the new one, whole.
func (s Subject) record(kind, text string) {
	draft := s.name(outcomeFile) + ".new"
	file, err := folder.Open(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return
	}
	defer file.Close()
	if json.NewEncoder(file).Encode(loader.Warning{Kind: kind, Text: text}) == nil {
		_ = os.Rename(folder.Path(draft), folder.Path(s.name(outcomeFile)))
	}
}

// logLine adds a line to the run folder's log, because the watchdog has no terminal.
func logLine(line string) {
	if log, err := folder.Open("rollback.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND); err == nil {
		defer log.Close()
		fmt.Fprintln(log, time.Now().Format(time.RFC3339), terminal.Escape(line))
	}
}

// alarm writes to the system log too, if there is one, and does not wait long for it.
func alarm(line string) {
	logLine(line)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if log, err := syslog.New(syslog.LOG_DAEMON|syslog.LOG_ERR, "weir"); err == nil {
			defer log.Close()
			_ = log.Err(terminal.Escape(line))
		}
	}()
	select {
	case <-sent:
	case <-time.After(time.Second):
	}
}
