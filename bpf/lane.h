/*
 * The steps of visit.h for the usual case, as a straight line. At anything else (a new policy, a
 * search for overrides, a lost race) a step returns false, with nothing charged or counted.
 */
#pragma once

#include "visit.h"

/* A visit that the compiler can keep in registers, since global functions only see its copy. */
struct lane {
	struct visit v, *copy;
	const struct rule *rule;
	/* NULL for a rule without a table. */
	struct page *page;
	const struct limit *limit;
	struct rule_counters *counters;
	/* The slot's version before it was read. */
	u32 version;
};

INLINE void lane_aim(struct lane *l, u32 index, const struct packet *p)
{
	l->counters = counters_of(l->rule);
	l->page = aim(index, l->rule, &l->v, p);
	if (!l->page || l->v.shared)
		return;
	l->v.slot = way_offset(l->rule, &l->v, l->v.home);
	/* A loop or a copy of the whole would put the visit in memory. */
	l->copy->key[0] = l->v.key[0];
	l->copy->key[1] = l->v.key[1];
	if (l->rule->key.is_long) {
		l->copy->key[2] = l->v.key[2];
		l->copy->key[3] = l->v.key[3];
		l->copy->key[4] = l->v.key[4];
	}
	l->copy->set = l->v.set;
	l->copy->rule = index;
	l->copy->key_kind = l->v.key_kind;
	l->copy->home = l->v.home;
	l->copy->tag = l->v.tag;
}

INLINE void lane_touch(const struct lane *l)
{
	if (l->page && !l->v.shared)
		touch(l->rule, &l->v, l->page, l->counters);
}

INLINE void lane_fetch_tags(const struct lane *l)
{
	if (l->page && !l->v.shared)
		fetch_tags(l->copy, l->page);
}

INLINE struct slot *lane_slot(const struct lane *l)
{
	return slot_in(l->page, l->v.slot);
}

INLINE bool lane_has_flow(const struct lane *l)
{
	return l->v.shared || key_is_at(l->rule, l->copy, l->page, l->v.slot);
}

/* The version is read first, so that it vouches for the key as well. */
INLINE bool lane_try_slot(struct lane *l)
{
	l->version = READ_ONCE(lane_slot(l)->version) & ~1;
	fence();
	return lane_has_flow(l);
}

/* Returns the wait. */
INLINE u64 lane_ask(struct lane *l, const struct packet *p, u64 now_ns)
{
	struct meter m = meter_for(l->rule, l->limit, l->page, l->v.slot);

	return answer(&m, &l->v, p, now_ns);
}

INLINE bool lane_look_new(struct lane *l, const struct packet *p, u64 now_ns)
{
	l->limit = element(&weir_limits, l->rule->limit_id);
	if (!l->limit || l->rule->has_overrides)
		return false;
	fetch_victim(l->rule, l->copy, l->page, now_ns);
	lane_ask(l, p, now_ns);
	return true;
}

INLINE bool lane_look(struct lane *l, const struct packet *p, u64 now_ns)
{
	if (!l->page)
		return true;
	if (unlikely(!lane_try_slot(l))) {
		l->v.slot = find_away_from_home(l->copy, l->page);
		if (l->v.slot == NO_SLOT)
			return lane_look_new(l, p, now_ns);
		if (!lane_try_slot(l))
			return false;
	}
	if (unlikely(stamp_of(lane_slot(l)) != config.stamp))
		return false;
	fence();
	l->limit = element(&weir_limits, limit_id_of(lane_slot(l)));
	if (unlikely(!l->limit))
		return false;
	lane_ask(l, p, now_ns);
	if (l->v.answer <= ANSWER_WAIT)
		return true;
	fence();
	return likely(l->version == READ_ONCE(lane_slot(l)->version));
}

INLINE bool lane_claim(struct lane *l, const struct packet *p, u64 now_ns)
{
	l->copy->slot = NO_SLOT;
	l->copy->shared = false;
	l->copy->stamp = config.stamp;
	l->copy->limit_id = l->rule->limit_id;
	if (!claim(l->copy, l->page, now_ns, busy_until(l->rule, l->limit, p, now_ns)))
		return false;
	l->v.slot = l->copy->slot;
	return true;
}

INLINE bool lane_hold(struct lane *l, const struct packet *p, u64 now_ns, struct decision *d)
{
	if (!l->page || l->v.answer > ANSWER_WAIT)
		return true;
	bool is_new = l->v.slot == NO_SLOT;

	if (unlikely(is_new) ? !lane_claim(l, p, now_ns) : unlikely(!lock(lock_of(lane_slot(l)))))
		return false;
	l->v.locked = true;
	if (unlikely(is_new || lane_slot(l)->version != l->version + 1) &&
	    (element(&weir_limits, limit_id_of(lane_slot(l))) != l->limit || !lane_has_flow(l)))
		return false;
	u64 wait_ns = lane_ask(l, p, now_ns);

	if (does(l->rule, ACTION_DELAY))
		d->delay_ns = max(d->delay_ns, wait_ns);
	return likely(l->v.answer <= ANSWER_WAIT);
}

INLINE void lane_give_up(const struct lane *l)
{
	if (l->page && l->v.locked)
		unlock(lock_of(lane_slot(l)));
}

/* A lane holds its lock only if the packet goes on, and is to be charged to its rule. */
INLINE void lane_settle(const struct lane *l, const struct packet *p, u64 now_ns,
			struct decision *d)
{
	if (l->page && l->v.locked)
		take_charge(l->rule, l->limit, &l->v, l->page, p, now_ns);
	leave(l->rule, &l->v, l->page, l->counters, p);
	note(l->rule, &l->v, d);
}
