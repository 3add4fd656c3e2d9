/* Picks a rule's algorithm. */
#pragma once

#include "fixed_window.h"
#include "leaky_bucket.h"
#include "slot.h"
#include "slotted_window.h"
#include "token_bucket.h"
#include "weighted_window.h"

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
GLOBAL int charge_slotted(u32 rule, struct page *page, u32 slot, u64 now_ns, u64 units)
{
	const struct limit *limit =
		page ? element(&weir_limits, limit_id_of(slot_in(page, slot))) : NULL;

	if (limit && uses(rule_at(rule), SLOTTED_WINDOW)) {
		struct meter m = meter_for(rule_at(rule), limit, page, slot);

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
		charge_slotted(v->rule, page, v->slot, now_ns, units);
}

/* Restates a locked slot's record from its old limit to the visit's, as of the change. */
GLOBAL int convert(const struct visit *v, struct page *page, u64 now_ns)
{
	if (!v || !page)
		return 0;
	const u64 *took_over_ns = element(&weir_changed_at, 0);

	if (!took_over_ns)
		return 0;
	u64 changed_at_ns = min(max(*took_over_ns, v->ended_at_ns), now_ns);
	const struct limit *from = element(&weir_limits, limit_id_of(slot_in(page, v->slot)));

	if (!from)
		return 0;
	const struct limit *to = element(&weir_limits, v->limit_id);

	if (!to)
		return 0;
	struct meter old = meter_for(rule_at(v->rule), from, page, v->slot), m = old;

	m.limit = to;
	if (is_clean(&old, now_ns))
		return 0;
	if (uses(m.rule, TOKEN_BUCKET) || uses(m.rule, LEAKY_BUCKET))
		convert_bucket(&m, &old, changed_at_ns);
	else if (uses(m.rule, FIXED_WINDOW))
		convert_fixed_window(&m, &old, changed_at_ns);
	else if (uses(m.rule, WEIGHTED_WINDOW))
		convert_weighted_window(&m, &old, changed_at_ns);
	else if (uses(m.rule, SLOTTED_WINDOW))
		convert_slotted_window(&m, &old, changed_at_ns);
	if (!v->shared)
		WRITE_ONCE(set_in(page, v->set)->busy_until_ns, 0);
	return 0;
}
