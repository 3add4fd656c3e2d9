package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// streamBatch applies the lines that have come while it saved the ones before, all at once, since saving
// takes about as long for hundreds as for one.
func streamBatch(job *changeJob, dev string, lines iter.Seq[batchLine]) error {
	const mostAtOnce = 1000
	defer job.close()
	waiting := make(chan batchLine, mostAtOnce)
	go func() {
		defer close(waiting)
		for line := range lines {
			waiting <- line
		}
	}()
	var failures int
	out := bufio.NewWriter(job.cmd.OutOrStdout())
	for first := range waiting {
		group := []batchLine{first}
		for range min(len(waiting), mostAtOnce-1) {
			group = append(group, <-waiting)
		}
		job.applyEach(dev, group)
		for _, line := range group {
			answer := "ok"
			if line.err != nil {
				failures++
				answer = "error: " + strings.ReplaceAll(line.err.Error(), "\n", "; ")
			}
			fmt.Fprintf(out, "line %d: %s\n", line.number, answer)
		}
		if err := out.Flush(); err != nil {
			return err
		}
	}
	if failures > 0 {
		return fmt.Errorf("%s failed", figures.Counted(uint64(failures), "line"))
	}
	return nil
}

// applyEach gives each line the outcome that it would have had alone. After a refusal it tries each half.
func (j *changeJob) applyEach(dev string, lines []batchLine) {
	list := &changeList{}
	for _, line := range lines {
		if line.err == nil {
			list.add(line)
		}
	}
	if list.changes == nil {
		return
	}
	err := j.apply(dev, list, nil)
	if errors.Is(err, loader.ErrNotAttached) {
		// The interface may have been made again since it was opened.
		j.close()
		err = j.apply(dev, list, nil)
	}
	wrong, isOfLine := errors.AsType[*lineError](err)
	if len(lines) > 1 && (isOfLine || errors.As(err, new(usageError)) || errors.Is(err, policer.ErrInvalid)) {
		j.applyEach(dev, lines[:len(lines)/2])
		j.applyEach(dev, lines[len(lines)/2:])
		return
	}
	if isOfLine {
		err = wrong.err
	}
	for i := range lines {
		lines[i].err = cmp.Or(lines[i].err, err)
	}
}
