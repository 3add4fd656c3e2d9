/*
 * Both buckets keep only the moment at which they will be at rest: full of tokens, or drained.
 * That moment is exact, so no remainder of a refill is ever lost.
 */
#pragma once

#include "meter/state.h"

/* How long the bucket is from rest. */
INLINE struct span backlog(const struct meter *m, u64 now_ns)
{
	u64 rest_at_ns = m->clean_at_ns;
	u64 remainder = has_remainders(m->limit) ? m->entry->packed >> LIMIT_ID_BITS : 0;

	if (m->rule->start_empty && rest_at_ns <= now_ns) {
		rest_at_ns = m->rule->born_ns + span_ceil(m->limit->depth);
		remainder = m->limit->depth.remainder;
	}
	if (rest_at_ns <= now_ns)
		return (struct span){};
	return (struct span){rest_at_ns - now_ns - one_if(remainder), remainder};
}

/* The ceiling, as a backlog. */
INLINE struct span longest_backlog(const struct meter *m)
{
	return m->may_owe ? span_add(m->limit, m->limit->depth, m->limit->depth) : m->limit->depth;
}

INLINE void set_backlog(const struct meter *m, u64 now_ns, struct span s)
{
	m->entry->clean_at_ns = now_ns + span_ceil(s);
	if (has_remainders(m->limit))
		m->entry->packed = s.remainder << LIMIT_ID_BITS | limit_id_of(m->entry);
}

INLINE void charge_bucket(const struct meter *m, u64 now_ns, u64 units)
{
	set_backlog(m, now_ns, span_add(m->limit, backlog(m, now_ns), time_for(m->limit, units)));
}

/*
 * Keeps the tokens that the flow had, with the part of one that it had earned, so that a change
 * neither grants nor takes any. A queue keeps its level instead: more room must not delay the next
 * packet. Only ecn keeps debt, up to the new burst. The part is rounded against the flow, by less
 * than a nanosecond's worth.
 */
INLINE void convert_bucket(const struct meter *m, const struct meter *old, u64 changed_at_ns)
{
	struct span s = backlog(old, changed_at_ns);
	u64 burst = m->limit->allowance, old_burst = old->limit->allowance, part, rest;
	u64 used = divide(add_wide(multiply(s.ns, old->limit->units), s.remainder), old->limit->ns,
			  &part);

	if (uses(m->rule, LEAKY_BUCKET) && does(m->rule, ACTION_DELAY))
		old_burst = burst;
	u64 debt = does(m->rule, ACTION_ECN) ? burst : 0;

	if (used >= old_burst + debt) {
		used = burst + debt;
		part = 0;
	} else if (old_burst > used + burst) {
		used = part = 0;
	} else {
		used = used + burst - old_burst;
	}
	part = divide(multiply(part, m->limit->ns), old->limit->ns, &rest);
	s.ns = divide(add_wide(multiply(used, m->limit->ns), part + one_if(rest)), m->limit->units,
		      &s.remainder);
	set_backlog(m, changed_at_ns, s);
}
