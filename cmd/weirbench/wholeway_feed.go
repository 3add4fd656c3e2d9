//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// napiBudget is how many frames the kernel takes from a NIC at a time.
const napiBudget = 64

// A feed brings frames to a port as a NIC does: in batches, through a ring, and without an sk_buff. A packet
// socket writes a batch into a veth, whose other end relays it by XDP. That end is polled by a kernel thread of
// its own, which then also does all the work of the port and beyond. So its CPU time leaves out the sending.
type feed struct {
	sender *frameSender
	// poller is the id of the kernel thread.
	poller int
}

// feeds numbers the feeds' interfaces, since a polling thread can be found only by its interface's name.
var feeds atomic.Int32

// newFeed makes a feed for a sender on the nth core.
func (r *race) newFeed(pair *testnet.Pair, core int) (*feed, error) {
	outside := pair.Peer.Namespace
	polled := fmt.Sprintf("%x.%x", os.Getpid()&0xffff, feeds.Add(1))
	written := "to" + polled
	if err := addVethUp(outside, written, outside, polled, 1); err != nil {
		return nil, err
	}
	if _, err := r.attachPeerAtXDP(outside, polled, "xdp_relay", relayTo(pair.Peer.Link)); err != nil {
		return nil, err
	}
	if err := outside.Do(func() error { return writeSysfs("class/net/"+polled+"/threaded", "1") }); err != nil {
		return nil, err
	}
	poller, err := kernelThread("napi/" + polled + "-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(pinThread(poller, core), neverPreempt(poller)); err != nil {
		return nil, err
	}
	sender, err := r.newFrameSender(outside, written, farAddress)
	return &feed{sender, poller}, err
}

// send returns the polling thread's time for a packet. The caller's thread must be pinned to the feed's core.
func (f *feed) send(packets int, inOrder bool) (float64, error) {
	if err := neverPreempt(thisThread); err != nil {
		return 0, err
	}
	before, err := cpuNanos(f.poller)
	for sent := 0; err == nil && sent < packets; {
		batch := min(napiBudget, packets-sent)
		f.sender.draw(sent, batch, inOrder)
		batch, err = f.sender.write(batch)
		sent += batch
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	after, errClock := cpuNanos(f.poller)
	errPolicy := unix.SchedSetAttr(thisThread, &unix.SchedAttr{Policy: unix.SCHED_NORMAL}, 0)
	return float64(after-before) / float64(packets), errors.Join(err, errClock, errPolicy)
}

// neverPreempt has the sender and the polling thread each run until it yields or sleeps, so that every batch is whole.
func neverPreempt(thread int) error {
	return unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 1}, 0)
}

// cpuNanos names the clock as clock_getcpuclockid does.
func cpuNanos(process int) (int64, error) {
	const schedulerClock = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^process<<3|schedulerClock), &t)
	return t.Nano(), err
}

func kernelThread(namePrefix string) (int, error) {
	paths, err := filepath.Glob("/proc/[0-9]*/comm")
	if err != nil {
		return 0, err
	}
	for _, path := range paths {
		// A process may have ended meanwhile.
		name, _ := os.ReadFile(path)
		if strings.HasPrefix(string(name), namePrefix) {
			return strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return 0, fmt.Errorf("no thread's name begins with %s: the benchmark must see the kernel's threads", namePrefix)
}

// writeSysfs mounts a sysfs of its own, since one shows the interfaces of the namespace that mounted it.
func writeSysfs(path, value string) error {
	context, err := unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(context)
	if err := unix.FsconfigCreate(context); err != nil {
		return err
	}
	root, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(root)
	return os.WriteFile(fmt.Sprintf("/proc/self/fd/%d/%s", root, path), []byte(value), 0)
}
