/*
 * Both buckets keep only the moment at which they will be at rest: full of tokens, or drained.
 * That moment is exact, so no remainder of a refill is ever lost.
 */
#pragma once

#include "state.h"

/* How long the bucket is from rest. */
INLINE struct span backlog(const struct meter *m, u64 now_ns)
{
	u64 rest_at_ns = m->clean_at_ns, remainder = m->slot->packed >> LIMIT_ID_BITS;

	if (m->rule->start_empty && rest_at_ns <= now_ns) {
		rest_at_ns = m->rule->born_ns + span_ceil(m->limit->depth);
		remainder = m->limit->depth.remainder;
	}
	if (rest_at_ns <= now_ns)
		return (struct span){};
	return (struct span){rest_at_ns - now_ns - one_if(remainder), remainder};
}

INLINE void set_backlog(const struct meter *m, u64 now_ns, struct span s)
{
	m->slot->clean_at_ns = now_ns + span_ceil(s);
	m->slot->packed = s.remainder << LIMIT_ID_BITS | limit_id_of(m->slot);
}

INLINE void charge_bucket(const struct meter *m, u64 now_ns, u64 units)
{
	set_backlog(m, now_ns, span_add(m->limit, backlog(m, now_ns), time_for(m->limit, units)));
}

/*
 * Keeps the whole tokens that the flow had, so that a change grants none.
 * A queue keeps its level instead: more room must not delay the next packet.
 */
INLINE void convert_bucket(const struct meter *m, const struct meter *old, u64 changed_at_ns)
{
	struct span s = backlog(old, changed_at_ns);
	struct wide n = multiply(s.ns, old->limit->units);
	u64 burst = m->limit->allowance, rest;

	n.low += s.remainder;
	n.high += n.low < s.remainder;
	u64 used = divide(n, old->limit->ns, &rest);

	used += one_if(rest);
	if (uses(m->rule, LEAKY_BUCKET) && does(m->rule, ACTION_DELAY))
		used = min(used, burst);
	else
		used = burst - min(old->limit->allowance - min(used, old->limit->allowance), burst);
	s.ns = divide(multiply(used, m->limit->ns), m->limit->units, &s.remainder);
	set_backlog(m, changed_at_ns, s);
}
