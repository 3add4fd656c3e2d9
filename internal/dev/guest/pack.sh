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
	for module in net/sched net/8021q net/802/ net/llc net/ipv4/tcp_bbr.ko \
		drivers/net/vxlan drivers/net/geneve.ko net/ipv4/fou.ko net/ipv4/udp_tunnel.ko net/ipv6/ip6_udp_tunnel.ko \
		net/sctp/sctp.ko lib/libcrc32c.ko \
		net/ipv4/ipip.ko net/ipv4/ip_gre.ko net/ipv4/gre.ko net/ipv4/ip_tunnel.ko net/ipv4/tunnel4.ko \
		net/ipv6/sit.ko net/ipv6/ip6_tunnel.ko net/ipv6/tunnel6.ko \
		drivers/net/veth.ko drivers/net/tun.ko drivers/net/dummy.ko \
		drivers/net/wireguard lib/crypto arch/x86/crypto/chacha arch/x86/crypto/poly1305 arch/x86/crypto/curve25519 \
		net/bridge/bridge.ko drivers/virtio drivers/net/virtio_net.ko drivers/net/net_failover.ko net/core/failover.ko; do
		cp -R --parents "lib/modules/$release/kernel/$module"* "$root"
	done
)
find lib/modules -name '*.xz' -exec busybox unxz {} +
busybox depmod -b . "$release"

find . | busybox cpio -o -H newc -R 0:0 >../initramfs
