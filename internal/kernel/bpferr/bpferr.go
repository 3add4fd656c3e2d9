//go:build linux

// Package bpferr says why the kernel refuses to work with BPF, in words that an operator can act on.
package bpferr

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/errs"
)

const withoutRoot = "`weir replay` tries a policy on a capture without privileges"

// CheckPrivileges names the capabilities that are missing, which the kernel's EPERM does not.
// CAP_BPF is not enough: opening a program by its id takes CAP_SYS_ADMIN.
func CheckPrivileges() error {
	var sets [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	var missing []string
	if sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
		missing = append(missing, "CAP_SYS_ADMIN")
	}
	if sets[0].Effective&(1<<unix.CAP_NET_ADMIN) == 0 {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if missing != nil {
		return errs.Of(os.ErrPermission, "missing %s: run as root, with sudo; %s", strings.Join(missing, " and "), withoutRoot)
	}
	// Capabilities do not count for BPF within a user namespace, or if a security module says no.
	if _, err := ebpf.ProgramGetNextID(0); errors.Is(err, os.ErrPermission) {
		return Wrap("list BPF programs", err)
	}
	return nil
}

// Wrap puts a failure of the bpf system call in one line. The library's own text blames
// the memlock limit for EPERM, which has not applied since Linux 5.11, and quotes the verifier.
func Wrap(doing string, err error) error {
	verifier, fromLoading := errors.AsType[*ebpf.VerifierError](err)
	switch {
	case errors.Is(err, unix.EPERM) && inUserNamespace():
		return errs.Of(err, "the kernel refused to %s: that takes CAP_SYS_ADMIN and CAP_NET_ADMIN outside any user namespace; %s",
			doing, withoutRoot)
	case errors.Is(err, os.ErrPermission) && (!fromLoading || len(verifier.Log) == 0):
		// The capabilities were checked before. The verifier answers EACCES too, but then it gives a reason.
		return errs.Of(err,
			"a security module (SELinux, AppArmor, lockdown) or a seccomp filter did not let weir %s, though it has the capabilities: "+
				"look for the denial in `dmesg` or the audit log, and allow weir the bpf system call", doing)
	case errors.Is(err, unix.ENOMEM):
		return errs.Of(err, "not enough memory to %s: lower max-flows; `weir check` shows what takes how much", doing)
	case fromLoading, errors.Is(err, ebpf.ErrNotSupported):
		var name unix.Utsname
		_ = unix.Uname(&name)
		return errs.Of(err, "Linux %s did not accept weir's program: it needs 6.1 or later; on such a kernel this is a bug, "+
			"so please report it with the policy", unix.ByteSliceToString(name.Release[:]))
	}
	return fmt.Errorf("%s: %w", doing, err)
}

func inUserNamespace() bool {
	const initialInode = 0xEFFFFFFD // The kernel's PROC_USER_INIT_INO.
	var namespace unix.Stat_t
	return unix.Stat("/proc/self/ns/user", &namespace) == nil && namespace.Ino != initialInode
}
