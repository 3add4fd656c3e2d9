/* From a frame to the fields and the size that rules see. The twin of internal/packet. */
#pragma once

#include "parse_any.h"

/* Keeps the debt of one aggregate at the slowest rate within 63 bits of time. */
#define MAX_SEGMENTS ((1 << 15) - 1)

INLINE bool copy_transport(struct transport *t, u8 proto, const u8 *header, const u8 *end)
{
	*t = (struct transport){.ports = be32(header)};
	if (proto != IPPROTO_TCP)
		return true;
	if (header + TCP_FLAG_BYTES > end)
		return false;
	t->tcp_flags = be16(header + 12);
	return true;
}

/*
 * Reads a usual packet in place: at most one tag, IP without options or fragments, and all
 * headers in the linear area. For any other it changes nothing and returns false.
 */
INLINE bool parse_usual(context *ctx, struct packet *p, struct frame *f)
{
	const u8 *start = (const u8 *)(long)ctx->data, *end = (const u8 *)(long)ctx->data_end;
	const u8 *ip = start;
	struct transport transport;
	u16 type = f->ether_type, vlan = p->vlan;
	u32 offset = 0;

	if (start + ETH_HLEN + 4 > end)
		return false;
	if (!config.no_ethernet) {
		offset = ETH_HLEN;
		type = be16(start + 12);
		if (unlikely(type == ETH_P_8021Q)) {
			if (!f->has_tag)
				vlan = be16(start + 14) & 0xfff;
			type = be16(start + 16);
			offset += 4;
		}
		ip += offset;
	}

	if (likely(type == ETH_P_IP)) {
		if (ip + 20 + PORT_BYTES > end || ip[0] != 0x45 ||
		    *(const u16 *)(ip + 6) & bpf_htons(0x3fff) ||
		    !copy_transport(&transport, ip[9], ip + 20, end) ||
		    (config.testing && offset + 20 > f->captured))
			return false;
		f->offset = offset;
		read_ipv4(p, f, ip);
		f->offset += 20;
	} else {
		if (type != ETH_P_IPV6 || ip + 40 + PORT_BYTES > end || ip[0] >> 4 != 6 ||
		    is_extension(ip[6]) || !copy_transport(&transport, ip[6], ip + 40, end) ||
		    (config.testing && offset + 40 > f->captured))
			return false;
		f->offset = offset;
		read_ipv6(p, f, ip);
	}
	p->vlan = vlan;
	p->ip_offset = offset;
	if (unlikely(!read_transport(p, f, transport)))
		p->flags |= UNPARSED;
	return true;
}

INLINE void parse(context *ctx, struct packet *p, struct frame *f)
{
	*p = (struct packet){.vlan = f->tag & 0xfff, .segments = 1};
	if (unlikely(!parse_usual(ctx, p, f)))
		parse_any(ctx, p, f);
	p->first_bytes = p->bytes = f->end - p->ip_offset;
}

INLINE u32 header_bytes(const struct packet *p, const struct frame *f)
{
	return f->offset - p->ip_offset - f->jumbo_bytes;
}

/* Counts an aggregate as its segments, each with its headers. Their number may be unknown (0). */
INLINE void split(struct packet *p, const struct frame *f, u32 segment_bytes, u32 segments)
{
	u32 payload_bytes = f->end - f->offset;

	if (f->offset > f->end || payload_bytes <= segment_bytes)
		return;
	if (!segments)
		segments = (payload_bytes - 1) / segment_bytes + 1;
	p->segments = min(segments, MAX_SEGMENTS);
	p->first_bytes = header_bytes(p, f) + segment_bytes;
	p->bytes = payload_bytes + p->segments * header_bytes(p, f);
}

/* A replay knows no segment size, only the MTU that TCP and UDP packets must have had. */
INLINE void split_at(struct packet *p, const struct frame *f, u32 mtu)
{
	if ((p->flags & (HAS_PORTS | FRAGMENT)) == HAS_PORTS && p->proto != IPPROTO_SCTP &&
	    mtu > header_bytes(p, f))
		split(p, f, mtu - header_bytes(p, f), 0);
}
