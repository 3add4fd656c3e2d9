# Fills the current folder with the guest's files, and packs it as ../initramfs.
# Arguments: the unpacked kernel, its release, then pairs of "program PATH" or "file PATH".
kernel=$1 release=$2
shift 2
root=$PWD
mkdir -p bin sbin usr/local/bin dev proc sys run tmp var etc
ln -s ../run var/run

while [ $# -gt 0 ]; do
	if [ "$1" = program ]; then
		cp -L "$2" usr/local/bin/
		for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
			cp -L --parents "$library" .
		done
	else
		cp -RL --parents "$2" .
	fi
	shift 2
done

# The kernel loads these by itself, through busybox's modprobe, when they are first used.
(
	cd "$kernel"
	modules=lib/modules/$release/kernel
	cp -R --parents -t "$root" "$modules"/net/sched "$modules"/net/8021q "$modules"/net/802 \
		"$modules"/net/llc "$modules"/net/ipv4/tcp_bbr.ko \
		"$modules"/drivers/net/veth.ko "$modules"/drivers/net/tun.ko "$modules"/drivers/net/dummy.ko
)
busybox depmod -b . "$release"

find . | busybox cpio -o -H newc -R 0:0 >../initramfs
