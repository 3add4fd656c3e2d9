/* Telling from the start of a tunnel's header how long it is, and what it carries. */
#pragma once

#include "parse/headers.h"

#define TUNNEL_START_BYTES 4

/* A type of ETH_P_TEB stands for an Ethernet frame, and ETH_P_OTHER for no tunnel. */
struct tunnel {
	u16 type, header_bytes;
};

INLINE u16 carried_by_ip(u8 proto)
{
	if (proto == IPPROTO_IPIP)
		return ETH_P_IP;
	return proto == IPPROTO_IPV6 ? ETH_P_IPV6 : ETH_P_OTHER;
}

/* A checksum, a key and a sequence number each add a word. */
INLINE struct tunnel gre_tunnel(const u8 *start)
{
	u8 words = 1 + (start[0] >> 7) + (start[0] >> 5 & 1) + (start[0] >> 4 & 1);

	return (struct tunnel){be16(start + 2), 4 * words};
}

/* Tunnels run on any port, so their headers must tell them apart. The caller checks the guess. */
INLINE struct tunnel udp_tunnel(const u8 *start)
{
	u16 type = be16(start + 2);

	/* FOU has no header. */
	if (start[0] >> 4 == 4)
		return (struct tunnel){ETH_P_IP, 0};
	if (start[0] >> 4 == 6)
		return (struct tunnel){ETH_P_IPV6, 0};
	/* Geneve and GUE start with a version of 0 and their options' length in words. */
	if (start[0] < 0x40 && (type == ETH_P_TEB || type == ETH_P_IP || type == ETH_P_IPV6))
		return (struct tunnel){type, 8 + 4 * start[0]};
	if (start[0] < 0x20 && carried_by_ip(start[1]))
		return (struct tunnel){carried_by_ip(start[1]), 4 + 4 * start[0]};
	/* VXLAN sets the flag 0x08. VXLAN-GPE adds 0x04, and numbers IPv4 as 1 and IPv6 as 2. */
	if (!(start[0] & 0x08))
		return (struct tunnel){ETH_P_OTHER, 0};
	if (start[0] & 0x04 && (start[3] == 1 || start[3] == 2))
		return (struct tunnel){start[3] == 1 ? ETH_P_IP : ETH_P_IPV6, 8};
	return (struct tunnel){ETH_P_TEB, 8};
}

INLINE struct tunnel tunnel_in(u8 proto, const u8 *start)
{
	if (proto == IPPROTO_UDP)
		return udp_tunnel(start);
	if (proto == IPPROTO_GRE)
		return gre_tunnel(start);
	return (struct tunnel){carried_by_ip(proto), 0};
}
