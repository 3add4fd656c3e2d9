package loader

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"testing"
	"testing/fstest"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestARealtimeKernelIsRecognised(t *testing.T) {
	for _, c := range []struct {
		version, flag string
		want          bool
	}{
		{"#1 SMP PREEMPT_RT Debian 6.1.76-1 (2024-02-01)", "", true},
		{"#1 SMP PREEMPT_DYNAMIC Debian 6.1.76-1 (2024-02-01)", "", false},
		{"#1 SMP PREEMPT Thu Feb  1 00:00:00 UTC 2024", "1\n", true},
		{"#1 SMP PREEMPT Thu Feb  1 00:00:00 UTC 2024", "0\n", false},
	} {
		sys := fstest.MapFS{}
		if c.flag != "" {
			sys["kernel/realtime"] = &fstest.MapFile{Data: []byte(c.flag)}
		}
		if got := isRealtime(c.version, sys); got != c.want {
			t.Errorf("%q with the flag %q: got %v", c.version, c.flag, got)
		}
	}
}

func TestARealtimeKernelRefusesAttachButNotStatusOrDetach(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		a.host.isRealtime = func() bool { return true }
		err := r.Host.Do(func() error {
			_, err := a.host.attach(testnet.Device, policyOf(plenty), Options{})
			return err
		})
		r.refused(err, "PREEMPT_RT")
		r.is(err, errors.ErrUnsupported)
		equal(r, "rule", r.stats(a).Rules[0].Name, "ten")
		r.check(a.Detach())
	})
}

// denyBPF makes one command of the bpf system call fail on the calling thread, for good.
// The kernel then answers as it does for a security module, before the verifier runs.
func denyBPF(command uint32, errno unix.Errno) error {
	const numberOffset, firstArgumentOffset = 0, 16
	const load, jumpIfEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	filter := []unix.SockFilter{
		{Code: load, K: numberOffset},
		{Code: jumpIfEqual, K: unix.SYS_BPF, Jf: 3},
		{Code: load, K: firstArgumentOffset},
		{Code: jumpIfEqual, K: command, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(errno)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// The test is not parallel: the library remembers its probes of the kernel, so those must come first.
func TestADenialOfBPFIsBlamedOnASecurityModule(t *testing.T) {
	r := newRig(t, atIngress, testnet.Options{})
	r.check(r.attach(tenEach).Detach())
	for command, errno := range map[uint32]unix.Errno{
		unix.BPF_PROG_GET_NEXT_ID: unix.EACCES, unix.BPF_MAP_CREATE: unix.EPERM, unix.BPF_PROG_LOAD: unix.EACCES,
	} {
		result := make(chan error)
		go func() {
			// The thread stays locked, so that it ends with the goroutine and takes the filter along.
			runtime.LockOSThread()
			err := errors.Join(unix.Setns(r.Host.FD(), unix.CLONE_NEWNET), denyBPF(command, errno))
			if err == nil {
				_, err = Attach(testnet.Device, policyOf(tenEach), Options{})
			}
			result <- err
		}()
		err := <-result
		r.refused(err, "security module", "SELinux")
		r.is(err, os.ErrPermission)
	}
	equal(r, "attachments", len(r.list()), 0)
}

func TestAttachReplacesAPolicyThatALaterReleaseStored(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		equal(r, "packets through", r.through(heavy, 25), 10)

		r.forgeRecord(a, "weir_policy", 0, "weir\x7f")
		r.refused(a.Update(setKey("burst", "20")), "newer weir")

		r.noted(r.attach(tenEach, plenty), "a later release of weir stored it")
		equal(r, "rules", len(r.policy(a).Rules), 2)
		equal(r, "packets through from the flow that was kept", r.through(heavy, 5), 0)
	})
}

// forgeRecord gives the running program a record as another release would write it. The one that
// was bound last counts.
func (r *rig) forgeRecord(a *Attachment, name string, tag uint64, data string) {
	record := make([]byte, 4096)
	binary.LittleEndian.PutUint64(record, tag)
	binary.LittleEndian.PutUint64(record[8:], uint64(copy(record[16:], data)))
	forged, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: name, Type: ebpf.Array, KeySize: 4, ValueSize: uint32(len(record)), MaxEntries: 1,
		Flags: unix.BPF_F_MMAPABLE, Contents: []ebpf.MapKV{{Key: uint32(0), Value: record}},
	})
	r.check(err)
	defer forged.Close()
	r.check(a.read(func(_ *device, now *running) error { return now.program.BindMap(forged) }))
	a.cache.drop()
}
