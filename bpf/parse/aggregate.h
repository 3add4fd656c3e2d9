/* Counting a GSO or GRO aggregate as its segments. */
#pragma once

#include "parse/headers.h"

/* Keeps the debt of one aggregate at the slowest rate within 63 bits of time. */
#define MAX_SEGMENTS ((1 << 15) - 1)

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

/* Where the segments' size is unknown, they are taken to have filled the MTU. */
INLINE void split_at(struct packet *p, const struct frame *f, u32 mtu)
{
	if (f->transport && mtu > header_bytes(p, f))
		split(p, f, mtu - header_bytes(p, f), 0);
}

/* SCTP's segments differ in size, and only their number is known. The first counts as their mean.
 */
INLINE void split_sctp(struct packet *p, struct frame *f, u32 segments)
{
	/* SCTP in UDP has no IP header of its own, so the parser stopped ahead of it. */
	if (f->transport == IPPROTO_UDP)
		f->offset += SCTP_BYTES;
	if (segments)
		split(p, f, (f->end - f->offset + segments - 1) / segments, segments);
}
