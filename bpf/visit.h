/*
 * The four steps of one rule: aim at the flow's set, look without a lock, hold the slot and ask
 * again, and settle. A packet over the rate skips the third, so a flood scales over CPUs.
 */
#pragma once

#include "actions.h"
#include "claim.h"
#include "counters.h"
#include "overrides.h"

#define MAX_CHARGE_BYTES ((1 << 24) - 1)

INLINE u64 first_units(const struct rule *rule, const struct packet *p)
{
	return rule->in_bytes ? p->first_bytes + rule->overhead_bytes : 1;
}

INLINE u64 all_units(const struct rule *rule, const struct packet *p)
{
	if (p->segments == 1)
		return first_units(rule, p);
	if (!rule->in_bytes)
		return p->segments;
	return min(p->bytes + p->segments * rule->overhead_bytes, MAX_CHARGE_BYTES);
}

INLINE bool wants_charge(const struct visit *v)
{
	return v->answer <= ANSWER_WAIT && v->kind == LIMITING;
}

/* Returns the page of the flow's set, or NULL for a rule without a table. */
INLINE struct page *aim(u32 index, const struct rule *rule, struct visit *v, const struct packet *p)
{
	v->rule = index;
	v->kind = rule->kind;
	v->answer = rule->kind == BLOCKING ? ANSWER_DROP : ANSWER_CONFORM;
	v->locked = false;
	if (rule->kind != LIMITING)
		return NULL;
	v->shared = rule->key.fields == PER_ALL;
	if (rule->key.fields == PER_ALL) {
		v->page = v->slot = 0;
		return page_of(index, true, 0);
	}
	make_key(&rule->key, v, p);
	place(rule, v);
	return page_of(index, false, v->page);
}

/* Returns the wait. */
INLINE u64 answer(const struct meter *m, struct visit *v, const struct packet *p, u64 now_ns)
{
	u64 wait_ns = 0;

	if (!ask(m, now_ns, first_units(m->rule, p), &wait_ns)) {
		v->answer = excess_answer(m->rule, p);
		return 0;
	}
	v->answer = wait_ns ? ANSWER_WAIT : ANSWER_CONFORM;
	return wait_ns;
}

/* Whether the slot still holds the flow, under the limit that the visit assumes. */
INLINE bool is_unchanged(const struct rule *rule, const struct visit *v, struct page *page)
{
	return limit_id_of(slot_in(page, v->slot)) == v->limit_id &&
	       (v->shared || key_is_at(rule, v, page, v->slot));
}

/* Finds how a flow is treated whose slot does not say. Returns the page, which a group changes. */
INLINE struct page *choose_limit(u32 index, struct visit *v, struct page *page, u64 now_ns)
{
	v->limit_id = rule_at(index)->limit_id;
	if (config.max_shapes && rule_at(index)->has_overrides) {
		choose_override(v, now_ns);
		if (v->kind == BLOCKING)
			v->answer = ANSWER_DROP;
		if (config.has_groups && v->shared)
			page = page_of(index, true, v->page);
	}
	if (!page || v->slot == NO_SLOT || v->kind != LIMITING)
		return page;
	struct slot *slot = slot_in(page, v->slot);

	if (stamp_of(slot) != v->stamp || limit_id_of(slot) != v->limit_id)
		retune(v, page, now_ns);
	return page;
}

INLINE struct page *look(u32 index, struct visit *v, struct page *page, const struct packet *p,
			 u64 now_ns)
{
	const struct rule *rule = rule_at(index);

	if (rule->key.fields != PER_ALL)
		v->slot = find(rule, v, page);
	v->stamp = config.stamp;
	v->ended_at_ns = 0;
	if (likely(v->slot != NO_SLOT && limit_is_settled(slot_in(page, v->slot)))) {
		fence();
		v->limit_id = limit_id_of(slot_in(page, v->slot));
	} else {
		page = choose_limit(index, v, page, now_ns);
		if (!page || v->kind != LIMITING)
			return page;
	}
	const struct limit *limit = element(&weir_limits, v->limit_id);

	if (!limit)
		return page;
	u16 version = READ_ONCE(slot_in(page, v->slot)->version);

	fence();
	struct meter m = meter_for(rule, limit, page, v->slot);

	answer(&m, v, p, now_ns);
	if (v->answer <= ANSWER_WAIT || v->slot == NO_SLOT)
		return page;
	bool unchanged = is_unchanged(rule, v, page);

	/* A torn read proves nothing: leave the answer to hold. */
	fence();
	if (unlikely(!unchanged || (version & ~1) != READ_ONCE(m.slot->version)))
		v->answer = ANSWER_CONFORM;
	return page;
}

/* The earliest that a new flow's first charge can be forgotten. */
INLINE u64 busy_until(const struct rule *rule, const struct limit *limit, const struct packet *p,
		      u64 now_ns)
{
	return now_ns + (rule->window_ns ?: limit ? first_units(rule, p) * limit->unit.ns : 0);
}

INLINE void hold(const struct rule *rule, struct visit *v, struct page *page,
		 const struct packet *p, u64 now_ns, struct decision *d)
{
	bool locked = v->slot != NO_SLOT && try_lock(lock_of(slot_in(page, v->slot)));

	if (unlikely(locked && !is_unchanged(rule, v, page))) {
		unlock(lock_of(slot_in(page, v->slot)));
		locked = false;
	}
	if (unlikely(!locked)) {
		if (!claim(v, page, now_ns,
			   busy_until(rule, element(&weir_limits, v->limit_id), p, now_ns))) {
			v->answer = ANSWER_DROP;
			return;
		}
		agree_on_limit(v, page, now_ns);
	}
	v->locked = true;
	const struct limit *limit = element(&weir_limits, v->limit_id);

	if (limit) {
		struct meter m = meter_for(rule, limit, page, v->slot);
		u64 wait_ns = answer(&m, v, p, now_ns);

		if (does(rule, ACTION_DELAY))
			d->delay_ns = max(d->delay_ns, wait_ns);
	}
}

INLINE void take_charge(const struct rule *rule, const struct limit *limit, const struct visit *v,
			struct page *page, const struct packet *p, u64 now_ns)
{
	if (!limit)
		return;
	struct meter m = meter_for(rule, limit, page, v->slot);

	charge(&m, v, page, now_ns, all_units(rule, p));
	if (m.clean_at_ns + limit->depth.ns <= now_ns)
		m.slot->offered = 0;
}

/* The page is NULL for a rule without a table. */
INLINE void leave(const struct rule *rule, const struct visit *v, struct page *page,
		  struct rule_counters *counters, const struct packet *p)
{
	if (counters)
		count_visit(rule, v, page, counters, p);
	if (page && v->locked)
		unlock(lock_of(slot_in(page, v->slot)));
}
