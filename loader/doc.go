// Package loader runs a policy in the Linux kernel, on an interface's XDP or TC hook.
//
// [Attach] puts a policy on an interface, where it stays with no process running. [Open] and
// [List] find an attachment again from any process, and the kernel frees it with the interface.
// An [Attachment] reads the policy, counters and flows. Other tools' programs are never replaced
// or removed.
//
// What runs is the policy that was attached, with the live changes over it: see [Attachment.Apply].
// They are saved under /run/weir, or in the folder of a [State].
//
// [NewEngine] loads the same program without attaching it, to judge packets one at a time.
//
// All of this needs Linux 6.1 or later, CAP_SYS_ADMIN and CAP_NET_ADMIN. Without the
// capabilities, errors match [os.ErrPermission]. On other systems the package builds, and
// errors match [errors.ErrUnsupported], as do those of Attach and NewEngine on a PREEMPT_RT kernel.
// Interfaces are looked up in the network namespace of the calling thread.
// Writers take turns through a lock on /run/weir/lock. A wait for it is
// bounded (see [ErrBusy]), and [Options.OnWait] or Close can end it sooner.
package loader
