//go:build linux

package main

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"

	"golang.org/x/sys/unix"
)

// lacks names what the section needs and this machine does not give.
func (s *section) lacks() string {
	if s.needsRoot && os.Geteuid() != 0 {
		return "root"
	}
	for _, program := range s.programs {
		if _, err := exec.LookPath(program); err != nil {
			return program + " on the PATH"
		}
	}
	return ""
}

func (b *bench) describeMachine() {
	processor := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if model := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); model != nil {
		processor = string(model[1])
	}
	var system unix.Utsname
	_ = unix.Uname(&system)
	b.say("%s, %d cores, Linux %s, %s", processor, runtime.NumCPU(), unix.ByteSliceToString(system.Release[:]), runtime.Version())
}

// onCore runs f on a thread that is pinned to the nth of the cores that this process may use.
func onCore(n int, f func() error) error {
	done := make(chan error)
	go func() {
		// Never unlocked, so that the pinned thread ends with the goroutine.
		runtime.LockOSThread()
		err := pinThread(n)
		if err == nil {
			err = f()
		}
		done <- err
	}()
	return <-done
}

// allowedCores is read at the start, before any thread is pinned.
var allowedCores = coresOfThread()

func coresOfThread() (cores []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set)
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

func pinThread(n int) error {
	var set unix.CPUSet
	set.Set(allowedCores[n%len(allowedCores)])
	return unix.SchedSetaffinity(0, &set)
}
