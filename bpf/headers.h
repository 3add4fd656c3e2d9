/* Reading single IP and transport headers, wherever their bytes lie. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>

#include "maps.h"

/* Ethernet's least payload: only so short a packet can carry padding. */
#define PADDED_BYTES 46
#define PORT_BYTES   4
/* A TCP header up to its flags. */
#define TCP_FLAG_BYTES 14

struct frame {
	/* Where the next header starts, where the packet ends, and how much can be read. */
	u32 offset, end, captured;
	/* The size of BIG TCP's own header, which its segments do not carry. */
	u8 jumbo_bytes;
	u8 hop_limit;
	/* Without a link header, the packet's type. */
	u16 ether_type;
	/* A tag that the driver took off. */
	u16 has_tag, tag;
};

INLINE u16 be16(const u8 *bytes)
{
	return bpf_ntohs(*(const u16 *)bytes);
}

INLINE u64 be32(const u8 *bytes)
{
	return bpf_ntohl(*(const u32 *)bytes);
}

INLINE u64 be64(const u8 *bytes)
{
	return be32(bytes) << 32 | be32(bytes + 4);
}

INLINE bool has(const struct frame *f, u32 bytes)
{
	return f->offset + bytes <= f->end && (!config.testing || f->offset + bytes <= f->captured);
}

INLINE bool is_vlan(u16 ether_type)
{
	return ether_type == ETH_P_8021Q || ether_type == ETH_P_8021AD || ether_type == ETH_P_QINQ1;
}

INLINE bool is_extension(u8 proto)
{
	return proto == IPPROTO_HOPOPTS || proto == IPPROTO_ROUTING || proto == IPPROTO_FRAGMENT ||
	       proto == IPPROTO_DSTOPTS;
}

INLINE void trim_padding(struct frame *f, u32 ip_bytes)
{
	u32 size = f->end - f->offset;

	if (size <= PADDED_BYTES && ip_bytes < size)
		f->end = f->offset + ip_bytes;
}

INLINE void read_ipv4(struct packet *p, struct frame *f, const u8 *header)
{
	u32 total = be16(header + 2);

	p->flags = HAS_IP;
	p->tos = header[1];
	p->proto = header[9];
	p->src[0] = be32(header + 12) << 32;
	p->dst[0] = be32(header + 16) << 32;
	/* Segmentation offload leaves the total length at zero. */
	if (total >= 20)
		trim_padding(f, total);
}

INLINE void read_ipv6(struct packet *p, struct frame *f, const u8 *header)
{
	p->flags = HAS_IP;
	p->family = IPV6;
	p->tos = be16(header) >> 4;
	p->proto = header[6];
	f->hop_limit = header[7];
	p->src[0] = be64(header + 8);
	p->src[1] = be64(header + 16);
	p->dst[0] = be64(header + 24);
	p->dst[1] = be64(header + 32);
	trim_padding(f, 40 + be16(header + 4));
	f->offset += 40;
}

/* The parts of a transport header that matter, in host order. */
struct transport {
	u32 ports;
	/* With the data offset. */
	u16 tcp_flags;
};

INLINE bool read_icmpv6(struct packet *p, const struct frame *f, u8 type)
{
	if (!has(f, 4))
		return false;
	if (type >= 133 && type <= 137 && f->hop_limit == 255 && !(p->flags & FRAGMENT))
		p->flags |= DISCOVERY;
	return true;
}

/* Reports whether the header is whole, and leaves the offset at a TCP or UDP payload. */
INLINE bool read_transport(struct packet *p, struct frame *f, struct transport t)
{
	u32 room = f->end - f->offset;
	u8 proto = p->proto;

	if (proto != IPPROTO_UDP && proto != IPPROTO_TCP && proto != IPPROTO_SCTP)
		return proto != IPPROTO_ICMPV6 || p->family != IPV6 ||
		       read_icmpv6(p, f, t.ports >> 24);
	if (unlikely(!has(f, PORT_BYTES)))
		return false;
	p->flags |= HAS_PORTS;
	p->src_port = t.ports >> 16;
	p->dst_port = t.ports;
	if (proto == IPPROTO_UDP) {
		f->offset += 8;
		return room >= 8;
	}
	if (proto == IPPROTO_SCTP)
		return room >= 12;
	if (unlikely(!has(f, TCP_FLAG_BYTES))) {
		f->offset += 20;
		return false;
	}
	if ((t.tcp_flags & 0x12) == 0x02)
		p->flags |= SYN;
	f->offset += max((t.tcp_flags >> 12) * 4, 20);
	return room >= 20;
}
