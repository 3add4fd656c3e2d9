//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
)

const (
	maxServiceWait  = 5 * time.Minute
	askServiceEvery = 500 * time.Microsecond
)

// A serviceRun is weir run on many veths, in a namespace of its own.
type serviceRun struct {
	*testnet.Pair
	builtCommand
	process        *exec.Cmd
	links, reloads int
}

// measureService times how long a new interface goes unpoliced under weir run.
func measureService(b *bench) error {
	command, err := buildCommand()
	if err != nil {
		return err
	}
	defer command.remove()
	interfaces, rounds := size(b, 300, 2), size(b, 21, 1)
	table := figures.NewTable(1, "a new interface", "median ms", "worst ms")
	for _, how := range []string{"together", "apart"} {
		atRest, reloading, err := timeNewInterfaces(command, how == "together", interfaces, rounds)
		if err != nil {
			return fmt.Errorf("%s: %w", how, err)
		}
		table.Add(how, fixed(atRest.median(), 1), fixed(slices.Max(atRest), 1))
		table.Add(how+", during a reload", fixed(reloading.median(), 1), fixed(slices.Max(reloading), 1))
		if how == "together" {
			b.atMost("ms until a new interface is policed, together", atRest.median(), 20)
		}
		b.atMost("ms until a new interface is policed during a reload, "+how+", at worst", slices.Max(reloading), 300)
	}
	b.show(fmt.Sprintf("From a veth's creation until weir run polices it, beside %d others (%d tries)", interfaces, rounds), table)
	return nil
}

func timeNewInterfaces(command builtCommand, together bool, interfaces, rounds int) (atRest, reloading samples, err error) {
	r := new(race)
	defer r.close()
	s := &serviceRun{builtCommand: command}
	if s.Pair, err = r.newLink(); err != nil {
		return nil, nil, err
	}
	for range interfaces {
		if _, err := s.addLink(); err != nil {
			return nil, nil, err
		}
	}
	if err := s.start(together); err != nil {
		return nil, nil, err
	}
	defer s.stop()
	if err := s.awaitLog("msg=ready", 1); err != nil {
		return nil, nil, err
	}
	for range rounds {
		time.Sleep(20 * time.Millisecond) // The service comes to rest.
		elapsed, err := s.timeNewLink()
		if err != nil {
			return nil, nil, err
		}
		atRest = append(atRest, elapsed)
	}
	// New interfaces follow each other through a reload, so that they meet every stage of it.
	for range rounds {
		if err := s.keepReloading(); err != nil {
			return nil, nil, err
		}
		elapsed, err := s.timeNewLink()
		if err != nil {
			return nil, nil, err
		}
		reloading = append(reloading, elapsed)
	}
	return atRest, reloading, nil
}

func (s *serviceRun) path(name string) string { return filepath.Join(s.dir, name) }

func (s *serviceRun) writePolicy() error {
	// Small tables let 300 of them fit in any machine.
	text := fmt.Appendf(nil, "rules: [{name: clients, per: src, rate: %dmbit, max-flows: 4096}]", 100+s.reloads)
	return errors.Join(os.WriteFile(s.path("next.yaml"), text, 0o600), os.Rename(s.path("next.yaml"), s.path("policy.yaml")))
}

func (s *serviceRun) start(together bool) error {
	log, err := os.Create(s.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	if err := s.writePolicy(); err != nil {
		return err
	}
	s.process = exec.Command(s.path("weir"), "run", "vm*", "--keep", "-f", s.path("policy.yaml"), fmt.Sprint("--together=", together))
	s.process.Stderr = log
	return s.Host.Start(s.process)
}

func (s *serviceRun) stop() {
	_ = s.process.Process.Signal(syscall.SIGTERM)
	_ = s.process.Wait()
}

func (s *serviceRun) log() string {
	text, _ := os.ReadFile(s.path("log")) // A log that cannot be read lacks the line that is waited for.
	return string(text)
}

func (s *serviceRun) awaitLog(text string, times int) error {
	for start := time.Now(); ; time.Sleep(4 * askServiceEvery) {
		switch log := s.log(); {
		case strings.Count(log, text) >= times:
			return nil
		case time.Since(start) > maxServiceWait || strings.Contains(log, "level=ERROR") || strings.HasPrefix(log, "weir: "):
			return fmt.Errorf("weir run did not log %s:\n%s", text, log)
		}
	}
}

// keepReloading starts a reload unless one is under way.
func (s *serviceRun) keepReloading() error {
	if log := s.log(); strings.LastIndex(log, "msg=changed") > strings.LastIndex(log, "msg=reloaded") {
		return nil
	}
	s.reloads++
	if err := errors.Join(s.writePolicy(), s.process.Process.Signal(syscall.SIGHUP)); err != nil {
		return err
	}
	return s.awaitLog("msg=changed", s.reloads)
}

func (s *serviceRun) addLink() (name string, err error) {
	s.links++
	name = fmt.Sprint("vm", s.links)
	return name, testnet.AddVeth(s.Host.Namespace, name, s.Peer.Namespace, name)
}

// timeNewLink returns milliseconds. It asks the kernel, and not the log, whether the interface is policed.
func (s *serviceRun) timeNewLink() (elapsed float64, err error) {
	start := time.Now()
	name, err := s.addLink()
	if err != nil {
		return 0, err
	}
	err = s.Host.Do(func() error {
		for ; ; time.Sleep(askServiceEvery) {
			attachment, err := loader.Open(name, loader.Ingress)
			if err == nil {
				elapsed = float64(time.Since(start)) / float64(time.Millisecond)
				return attachment.Close()
			}
			if !errors.Is(err, loader.ErrNotAttached) || time.Since(start) > maxServiceWait {
				return err
			}
		}
	})
	return elapsed, err
}
