#pragma once

#include "meter/bucket.h"

/*
 * Admits a packet that fits under the burst. With delay it leaves when the level ahead of it has
 * drained.
 */
INLINE bool ask_leaky_bucket(const struct meter *m, u64 now_ns, u64 units, u64 *wait_ns)
{
	struct span level = backlog(m, now_ns);

	if (span_less(longest_backlog(m), span_add(m->limit, level, time_for(m->limit, units))))
		return false;
	if (does(m->rule, ACTION_DELAY))
		*wait_ns = span_ceil(level);
	return true;
}
