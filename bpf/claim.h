/* Getting a flow's slot locked, where one try at the lock will not do. */
#pragma once

#include "counters.h"
#include "evict.h"
#include "lock.h"
#include "meter.h"

enum claim {
	CLAIM_FAILED,
	CLAIM_LOCKED,
	CLAIM_GONE
};

/* Locks the slot that the flow was seen in, unless it has been evicted since. */
INLINE enum claim lock_slot(struct visit *v, struct page *page)
{
	struct slot *slot = slot_in(page, v->slot);

	if (!lock(lock_of(slot)))
		return CLAIM_FAILED;
	if (v->shared || key_is_at(rule_at(v->rule), v, page, v->slot))
		return CLAIM_LOCKED;
	unlock(lock_of(slot));
	v->slot = NO_SLOT;
	return CLAIM_GONE;
}

/* Makes a locked slot and the visit agree on the limit. */
INLINE void agree_on_limit(struct visit *v, struct page *page, u64 now_ns)
{
	struct slot *slot = slot_in(page, v->slot);

	if (limit_is_settled(slot)) {
		v->limit_id = limit_id_of(slot);
		return;
	}
	if (limit_id_of(slot) != v->limit_id)
		convert(v, page, now_ns);
	slot->packed += (u64)v->limit_id - limit_id_of(slot);
	/* A reader that sees the stamp trusts the limit. */
	fence();
	WRITE_ONCE(slot->label, v->stamp | kind_of(slot));
}

/* Moves a flow to the limit that now applies to it. */
GLOBAL int retune(struct visit *v, struct page *page, u64 now_ns)
{
	if (v && page && lock_slot(v, page) == CLAIM_LOCKED) {
		agree_on_limit(v, page, now_ns);
		unlock(lock_of(slot_in(page, v->slot)));
	}
	return 0;
}

INLINE void count_eviction(const struct rule *rule)
{
	struct rule_counters *counters = counters_of(rule);

	if (counters)
		counters->evicted++;
}

/* Gives the flow a locked slot. busy_until_ns is the earliest that its charge can be forgotten. */
INLINE bool insert(const struct rule *rule, struct visit *v, struct page *page, u64 now_ns,
		   u64 busy_until_ns)
{
	struct set *set = set_in(page, v->set);
	u32 way = free_way(v, set) ?: victim(rule, v, page, now_ns);
	u32 offset = way_offset(rule, v, way);
	struct slot *slot = slot_in(page, offset);

	if (!lock(lock_of(slot)))
		return false;
	if (slot->clean_at_ns > now_ns)
		count_eviction(rule);
	slot->offered = 0;
	slot->label = v->stamp | v->key_kind;
	slot->clean_at_ns = 0;
	slot->packed = v->limit_id;
	slot->bytes[CONFORMED] = slot->bytes[EXCEEDED] = 0;
	slot->packets[CONFORMED] = slot->packets[EXCEEDED] = 0;
	slot->key[0] = v->key[0];
	slot->key[1] = v->key[1];
	if (rule->key.is_long)
		__builtin_memcpy(tail_in(page, offset)->key, &v->key[2], 3 * sizeof(u64));
	set->tags[opaque(way) & WAYS] = v->tag;
	set->busy_until_ns = min(set->busy_until_ns, busy_until_ns);
	v->slot = offset;
	return true;
}

/* Locks the flow's slot, giving it one if it has none. The set's lock makes that happen once. */
GLOBAL int claim(struct visit *v, struct page *page, u64 now_ns, u64 busy_until_ns)
{
	if (!v || !page)
		return false;
	if (v->slot != NO_SLOT) {
		enum claim result = lock_slot(v, page);

		if (result != CLAIM_GONE)
			return result == CLAIM_LOCKED;
	}
	const struct rule *rule = rule_at(v->rule);
	struct set *set = set_in(page, v->set);
	bool locked;

	if (!lock(&set->lock))
		return false;
	v->slot = ways_tagged(set, v->tag) ? find_away_from_home(v, page) : NO_SLOT;
	if (v->slot != NO_SLOT)
		locked = lock_slot(v, page) == CLAIM_LOCKED;
	else
		locked = insert(rule, v, page, now_ns, busy_until_ns);
	unlock(&set->lock);
	return locked;
}
