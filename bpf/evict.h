/* Choosing the way for a new flow. The caller holds the set's lock. */
#pragma once

#include "table.h"

/* How long a flow in another's home must have been clean to give it up at once. */
#define IDLE_NS 1000000000ULL

/* Prefers the home, then its neighbour in memory. Returns zero if the set is full. */
INLINE u32 free_way(const struct visit *v, const struct set *set)
{
	u64 ways = ways_tagged(set, 0);

	if (!ways)
		return 0;
	if (ways >> v->home & 1)
		return v->home;
	return ways >> (v->home ^ 1) & 1 ? v->home ^ 1 : lowest_bit(ways);
}

/* Another CPU is about to charge a locked slot, however clean it looks. */
INLINE bool is_locked(const struct slot *slot)
{
	return slot->version & 1;
}

/* Goes round the set, past its header at way 0. */
INLINE u32 next_way(u32 way)
{
	return way % WAYS + 1;
}

/* The best ways so far, in memory that the verifier does not track, to spare it the choices. */
struct candidates {
	u64 clean_at_ns;
	u32 cleanest, lightest, offered;
};

GLOBAL int scan_for_victim(const struct visit *v, struct page *page, struct candidates *best,
			   u64 now_ns)
{
	if (!v || !page || !best)
		return 0;
	struct set *set = set_in(page, v->set);
	u32 way = set->hand;

	for (int i = 0; i < WAYS; i++) {
		way = next_way(way);
		const struct slot *slot = slot_in(page, way_offset(rule_at(v->rule), v, way));

		if (is_locked(slot))
			continue;
		if (slot->offered <= 1 &&
		    (now_ns < set->busy_until_ns || slot->clean_at_ns <= now_ns))
			return set->hand = way;
		if (slot->clean_at_ns < best->clean_at_ns) {
			best->clean_at_ns = slot->clean_at_ns;
			best->cleanest = way;
		}
		if (slot->offered < best->offered) {
			best->offered = slot->offered;
			best->lightest = way;
		}
	}
	set->busy_until_ns = best->clean_at_ns;
	if (best->clean_at_ns <= now_ns)
		return best->cleanest;
	return set->hand = best->lightest;
}

INLINE const struct slot *home_of(const struct rule *rule, const struct visit *v, struct page *page)
{
	return slot_in(page, way_offset(rule, v, v->home));
}

INLINE bool is_idle(const struct slot *slot, u64 now_ns)
{
	return slot->clean_at_ns + IDLE_NS <= now_ns;
}

/*
 * Picks the way of a full set to reuse: the one that has been clean longest or, with none clean,
 * the one that has offered least. It settles for the first flow of a single packet that is as clean
 * as any, so that a flood of new sources costs one probe each.
 */
INLINE u32 victim(const struct rule *rule, const struct visit *v, struct page *page, u64 now_ns)
{
	const struct slot *home = home_of(rule, v, page);
	struct candidates best = {.clean_at_ns = ~0ULL, .lightest = v->home, .offered = 256};

	if (is_idle(home, now_ns) && !is_locked(home))
		return v->home;
	return scan_for_victim(v, page, &best, now_ns);
}

/* Starts the miss on the first slot that victim would scan. This needs no lock. */
INLINE void fetch_victim(const struct rule *rule, const struct visit *v, struct page *page,
			 u64 now_ns)
{
	u32 hand = set_in(page, v->set)->hand;

	if (hand && !is_idle(home_of(rule, v, page), now_ns))
		READ_ONCE(slot_in(page, way_offset(rule, v, next_way(hand)))->version);
}
