/*
 * Under a full total, a packet costs its flow's token bucket more time than it does at the flow's
 * own rate. So the bucket holds the flow to its share, and needs no more state for that.
 */
#pragma once

#include "meter/bucket.h"

/* Whether the bucket holds this much time, or is full. */
INLINE bool affords(const struct meter *m, u64 now_ns, u64 cost_ns)
{
	u64 depth_ns = m->limit->depth.ns;

	return span_ceil(backlog(m, now_ns)) <= depth_ns - min(cost_ns, depth_ns);
}

/* The cost is the whole packet's: at a high price an aggregate would else stall its flow for
 * seconds. */
INLINE bool affords_as_debt(const struct meter *m, u64 now_ns, u64 cost_ns)
{
	return !cost_ns || span_ceil(backlog(m, now_ns)) + cost_ns <= 2 * m->limit->depth.ns;
}

/* What does not fit is debt. */
INLINE void charge_time(const struct meter *m, u64 now_ns, u64 cost_ns)
{
	struct span s = backlog(m, now_ns);

	s.ns += cost_ns;
	set_backlog(m, now_ns, s);
}
