package rollback

import (
	"fmt"
	"log/syslog"
	"os"
	"time"

	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/internal/text/terminal"
)

// logLine adds a line to the run folder's log, because the watchdog has no terminal.
func logLine(line string) {
	if log, err := rundir.System.Open("rollback.log", os.O_WRONLY|os.O_CREATE|os.O_APPEND); err == nil {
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
