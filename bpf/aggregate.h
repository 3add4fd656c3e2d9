/* Counting a GSO or GRO aggregate as its segments. */
#pragma once

#include "headers.h"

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

/* A replay knows no segment size, only the MTU that TCP and UDP packets must have had. */
INLINE void split_at(struct packet *p, const struct frame *f, u32 mtu)
{
	if ((p->flags & (HAS_PORTS | FRAGMENT)) == HAS_PORTS && p->proto != IPPROTO_SCTP &&
	    mtu > header_bytes(p, f))
		split(p, f, mtu - header_bytes(p, f), 0);
}
