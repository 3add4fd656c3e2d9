//go:build linux

package main

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"sync"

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
		err := pinThread(thisThread, n)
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

// thisThread is how the scheduler's calls name their caller.
const thisThread = 0

func pinThread(thread, n int) error {
	var set unix.CPUSet
	set.Set(allowedCores[n%len(allowedCores)])
	return unix.SchedSetaffinity(thread, &set)
}

// sendOnCores runs the sampler on so many cores at once, and returns what each found.
func sendOnCores(cores int, send sampler) ([]float64, error) {
	var senders, pinned sync.WaitGroup
	pinned.Add(cores)
	costs, errs := make([]float64, cores), make([]error, cores)
	for core := range cores {
		senders.Go(func() {
			// A new thread may start on another's core, and must get away before that one is busy.
			arrive := sync.OnceFunc(pinned.Done)
			defer arrive()
			errs[core] = onCore(core, func() (err error) {
				arrive()
				pinned.Wait()
				costs[core], err = send()
				return err
			})
		})
	}
	senders.Wait()
	return costs, errors.Join(errs...)
}
