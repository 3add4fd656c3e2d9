#pragma once

#include "meter/bucket.h"

/*
 * Admits a packet if there are as many tokens as it costs or, with delay, if they will have
 * accrued within max-delay.
 */
INLINE bool ask_token_bucket(const struct meter *m, u64 now_ns, u64 units, u64 *wait_ns)
{
	struct span needed = span_add(m->limit, backlog(m, now_ns), time_for(m->limit, units));
	struct span depth = longest_backlog(m);

	if (!span_less(depth, needed))
		return true;
	if (!does(m->rule, ACTION_DELAY))
		return false;
	*wait_ns = needed.ns - depth.ns + (needed.remainder > depth.remainder);
	return *wait_ns <= m->rule->max_delay_ns;
}
