# Boots this machine's own systemd in a container. A script that is in a mount namespace of its
# own sources this, calls make_root, then boot, inside and halt, and at last remove_root.
#
# The container's root is this machine's under a layer in memory that takes every write. It has
# its own processes, network, cgroups and /dev, and cannot write to /sys or /proc/sys.

hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) || {
	echo "the container needs a mounted cgroup2 file system" >&2
	exit 1
}
layers=$(mktemp -d)
root=$layers/root
cgroup=$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/weir-test-$$

make_root() {
	mount -t tmpfs layers "$layers"
	mkdir "$root" "$layers/upper" "$layers/work" "$cgroup"
	mount -t overlay root -o "lowerdir=/,upperdir=$layers/upper,workdir=$layers/work" "$root"
	# Under chroot, no symbolic link can lead out to this machine's own files.
	chroot "$root" bash -euc "$(declare -f clear_boot); clear_boot"
}

# Nothing that this machine starts at boot may start in the container, but for the journal.
clear_boot() {
	rm -rf /etc/systemd/system/* /{etc,lib,usr/local/lib}/systemd/system-generators \
		/{lib,usr/local/lib}/systemd/system/*.{wants,requires} /etc/weir /var/lib/weir
	mkdir /etc/systemd/system/sysinit.target.wants
	ln -s /lib/systemd/system/systemd-journald.service /etc/systemd/system/sysinit.target.wants
	ln -s /dev/null /etc/systemd/system/systemd-journald-audit.socket
	# Container images forbid packages to start and stop services, which real hosts do not.
	rm -f /usr/sbin/policy-rc.d
}

remove_root() {
	halt
	find "$cgroup" -depth -type d -delete
	umount --recursive "$layers"
	rmdir "$layers"
}

# become_init runs as the first process of the new namespaces. Its argument is the root.
become_init() {
	cd "$1"
	mount -t proc proc proc
	mount --bind -o ro proc/sys proc/sys
	mount -t sysfs -o ro sysfs sys
	mount -t cgroup2 cgroup2 sys/fs/cgroup
	mount -t tmpfs -o mode=755 run run
	mount -t tmpfs -o mode=755 dev dev
	cp -a /dev/{null,zero,full,random,urandom,tty} dev
	ln -s pts/ptmx dev/ptmx
	pivot_root . mnt
	umount --lazy /mnt
	# These capabilities would reach past the namespaces.
	exec env -i container=weir-test setpriv \
		--bounding-set -sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read,-audit_write \
		/lib/systemd/systemd --unit multi-user.target
}

boot() {
	(
		echo $BASHPID >"$cgroup/cgroup.procs"
		exec unshare --pid --mount --cgroup --net --uts --ipc --kill-child \
			bash -euc "$(declare -f become_init); become_init \"\$0\"" "$root"
	) >"$layers/boot.log" 2>&1 &
	launcher=$!
	eventually "systemd to boot" booted
}

booted() {
	read -r init _ <"/proc/$launcher/task/$launcher/children" || true
	[ "$(cat "/proc/$init/comm")" = systemd ] && inside systemctl is-active multi-user.target
}

inside() { nsenter --target "$init" --all env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"; }

# halt cuts the power: the end of a namespace's first process ends all the others.
halt() {
	[ -n "${launcher-}" ] || return 0
	kill -KILL "${init:-$launcher}" || true
	wait "$launcher" || true
	launcher= init=
}

show_logs() {
	cat "$layers/boot.log"
	inside journalctl --no-pager --lines 40
}

eventually() {
	for _ in $(seq 600); do
		"${@:2}" >/dev/null 2>&1 && return
		sleep 0.1
	done
	echo "gave up waiting for $1" >&2
	return 1
}
