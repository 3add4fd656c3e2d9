/* Picks a rule's algorithm. */
#pragma once

#include "meter/fixed_window.h"
#include "meter/leaky_bucket.h"
#include "meter/slotted_window.h"
#include "meter/token_bucket.h"
#include "meter/weighted_window.h"
#include "table/entry.h"

/* Whether so many units may go, and after what wait. Changes nothing. */
INLINE bool ask(const struct meter *m, u64 now_ns, u64 units, u64 *wait_ns)
{
	if (uses(m->rule, TOKEN_BUCKET))
		return ask_token_bucket(m, now_ns, units, wait_ns);
	if (uses(m->rule, LEAKY_BUCKET))
		return ask_leaky_bucket(m, now_ns, units, wait_ns);
	if (uses(m->rule, FIXED_WINDOW))
		return ask_fixed_window(m, now_ns, units);
	if (uses(m->rule, WEIGHTED_WINDOW))
		return ask_weighted_window(m, now_ns, units);
	return uses(m->rule, SLOTTED_WINDOW) && ask_slotted_window(m, now_ns, units);
}

/* Apart from the rest, so that the verifier walks its loops only once. */
GLOBAL int charge_slotted(u32 rule, struct page *page, u32 entry, u64 now_ns, u64 units)
{
	const struct limit *limit =
		page ? element(&weir_limits, limit_id_of(entry_in(page, entry))) : NULL;

	if (limit && uses(rule_at(rule), SLOTTED_WINDOW)) {
		struct meter m = locked_meter(rule_at(rule), limit, page, entry);

		charge_slotted_window(&m, now_ns, units);
	}
	return 0;
}

/* Records so many units, whether or not they fit. What does not fit is debt. */
INLINE void charge(const struct meter *m, const struct visit *v, struct page *page, u64 now_ns,
		   u64 units)
{
	if (uses(m->rule, TOKEN_BUCKET) || uses(m->rule, LEAKY_BUCKET))
		charge_bucket(m, now_ns, units);
	else if (uses(m->rule, FIXED_WINDOW))
		charge_fixed_window(m, now_ns, units);
	else if (uses(m->rule, WEIGHTED_WINDOW))
		charge_weighted_window(m, now_ns, units);
	else if (uses(m->rule, SLOTTED_WINDOW))
		charge_slotted(v->rule, page, v->entry, now_ns, units);
}

/* internal/core/compile/history.go explains the history of a limit. */
#define MAX_HISTORY 16

/* How many limits, back from the visit's, have held since a locked entry's record was made. */
GLOBAL int limits_missed(const struct visit *v, struct page *page)
{
	const struct limit *from =
		v && page ? element(&weir_limits, limit_id_of(entry_in(page, v->entry))) : NULL;

	if (!from)
		return 1;
	u64 known_ns = max(from->since_ns, v->ended_at_ns);
	u32 id = v->limit_id;

	for (int count = 1; count < MAX_HISTORY; count++) {
		const struct limit *limit = element(&weir_limits, id);

		if (!limit || !limit->previous || limit->since_ns <= known_ns)
			return count;
		id = limit->previous - 1;
	}
	return MAX_HISTORY;
}

/* The id of the limit that lies so far back in the history of another. */
GLOBAL u32 earlier_limit(u32 id, u32 back)
{
	for (u32 i = 0; i < MAX_HISTORY && i < back; i++) {
		const struct limit *limit = element(&weir_limits, id);

		if (!limit)
			break;
		id = limit->previous - 1;
	}
	return id;
}

/*
 * Restates a locked entry's record from its limit to the next, as of the change. It fails only for
 * an old program that meets a limit which is too new for its map.
 */
GLOBAL int convert(const struct visit *v, struct page *page, u64 now_ns, u32 next_id)
{
	if (!v || !page)
		return false;
	struct entry *entry = entry_in(page, v->entry);
	const struct limit *from = element(&weir_limits, limit_id_of(entry));

	if (!from)
		return false;
	const struct limit *to = element(&weir_limits, next_id);

	if (!to)
		return false;
	u64 changed_at_ns =
		opaque(min(max(max(from->since_ns, to->since_ns), v->ended_at_ns), now_ns));

	set_limit_id(entry, next_id);
	if (entry->clean_at_ns <= changed_at_ns ||
	    !opaque((from->units ^ to->units) | (from->ns ^ to->ns) |
		    (from->allowance ^ to->allowance)))
		return true;
	struct meter old = locked_meter(rule_at(v->rule), from, page, v->entry), m = old;

	m.limit = to;
	if (uses(m.rule, TOKEN_BUCKET) || uses(m.rule, LEAKY_BUCKET))
		convert_bucket(&m, &old, changed_at_ns);
	else if (uses(m.rule, FIXED_WINDOW))
		convert_fixed_window(&m, &old, changed_at_ns);
	else if (uses(m.rule, WEIGHTED_WINDOW))
		convert_weighted_window(&m, &old, changed_at_ns);
	else if (uses(m.rule, SLOTTED_WINDOW))
		convert_slotted_window(&m, &old, changed_at_ns);
	return true;
}

/* Takes a locked entry's record through every change up to the visit's limit. */
INLINE bool catch_up(const struct visit *v, struct page *page, u64 now_ns)
{
	u32 missed = limits_missed(v, page);

	for (u32 i = 0; i < MAX_HISTORY && opaque(i) < opaque(missed); i++)
		if (!convert(v, page, now_ns, earlier_limit(v->limit_id, missed - 1 - i)))
			return false;
	return true;
}
