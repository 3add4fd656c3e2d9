package main

import (
	"fmt"
	"os"
	"time"

	"github.com/weir/weir/internal/text/terminal"
	"github.com/weir/weir/loader"
)

// quietWait is how long a command waits for another writer before it says so.
const quietWait = time.Second

// announceWait returns an OnWait for the loader that says, once, whom the command waits for.
func announceWait(dev string, d loader.Direction) func(holder string, waited time.Duration) error {
	said := false
	return func(holder string, waited time.Duration) error {
		if !said && waited >= quietWait {
			said = true
			fmt.Fprintf(terminal.NewWriter(os.Stderr), "weir: %s %v: waiting for the interface, which is locked by %s\n", dev, d, holder)
		}
		return nil
	}
}
