/* What both parsers know of headers, wherever their bytes lie. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>

#include "maps.h"

/* Ethernet's least payload: only so short a packet can carry padding. */
#define PADDED_BYTES 46
#define SCTP_BYTES   12
#define ETH_P_OTHER  0

struct frame {
	/* Where the next header starts, and where the packet ends. */
	u32 offset, end;
	/* The size that the IP header states. */
	u32 stated_bytes;
	/* The size of BIG TCP's own header, which its segments do not carry. */
	u8 jumbo_bytes;
	u8 hop_limit;
	/* TCP, UDP or SCTP if the offset is at such a payload and not in a fragment, or else 0. */
	u8 transport;
	/* Whether an Ethernet header comes first. If not, ether_type says what does. */
	u8 has_ethernet;
	u16 ether_type;
	/* A tag that the driver took off. */
	u16 has_tag, tag;
	/* The last bytes that were asked for were on the wire, and a capture left them out. */
	bool uncaptured;
};

/* Whether the packet is unparsed by a fault of its own, and not of its capture. */
INLINE bool is_malformed(const struct packet *p)
{
	return (p->flags & (UNPARSED | UNCAPTURED)) == UNPARSED;
}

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
	return bpf_be64_to_cpu(*(const u64 *)bytes);
}

INLINE bool is_extension(u8 proto)
{
	return proto == IPPROTO_HOPOPTS || proto == IPPROTO_ROUTING || proto == IPPROTO_FRAGMENT ||
	       proto == IPPROTO_DSTOPTS;
}

/* SYN without ACK. */
INLINE bool is_syn(u8 tcp_flags)
{
	return (tcp_flags & 0x12) == 0x02;
}

/* The size of a packet with so many bytes from its IP header on, given what that header states. */
INLINE u32 without_padding(u32 bytes, u32 stated_bytes)
{
	return unlikely(stated_bytes < bytes) && bytes <= PADDED_BYTES ? stated_bytes : bytes;
}

/* These two return the size that the header states. */
INLINE u32 read_ipv4(struct packet *p, const u8 *header)
{
	p->family = IPV4;
	p->tos = header[1];
	p->src[0] = bpf_be64_to_cpu(opaque(*(const u32 *)(header + 12)));
	p->dst[0] = bpf_be64_to_cpu(opaque(*(const u32 *)(header + 16)));
	p->src[1] = p->dst[1] = 0;
	return be16(header + 2);
}

INLINE u32 read_ipv6(struct packet *p, const u8 *header)
{
	p->family = IPV6;
	p->tos = be16(header) >> 4;
	p->src[0] = be64(header + 8);
	p->src[1] = be64(header + 16);
	p->dst[0] = be64(header + 24);
	p->dst[1] = be64(header + 32);
	return 40 + be16(header + 4);
}
