/*
 * Totals and rule counters are per CPU. A flow's are in its slot, where a flood on several CPUs
 * would fight for the cache line. So each CPU tallies the few flows that it sees most, and adds a
 * tally to its slot only now and then. Readers add what is pending.
 */
#pragma once

#include "slot.h"

/* A flow claims a tally whenever its counter passes a multiple of this. */
#define CLAIM_PACKETS 64
#define FLUSH_PACKETS 256
/* The top bits of a slot's bytes take the carry from its packets. */
#define CARRY_SHIFT 54

INLINE struct rule_counters *counters_of(const struct rule *rule)
{
	return element(&weir_counters, rule->counter);
}

INLINE void add(struct count *count, const struct packet *p)
{
	count->packets += p->segments;
	count->bytes += p->bytes;
}

INLINE void add_to_slot(struct slot *slot, u32 counter, u32 packets, u32 bytes)
{
	u64 sum = (u64)slot->packets[counter] + packets;

	slot->packets[counter] = sum;
	slot->bytes[counter] += bytes + (sum >> 32 << CARRY_SHIFT);
}

/* A tally's owner is a table, a slot's offset in it, and two flags in the offset's low bits. */
enum {
	OWNER_COUNTER = 1 << 0,
	OWNER_SHARED = 1 << 1,
	OWNER_TABLE_SHIFT = 40
};

INLINE u64 owner_of(const struct rule *rule, const struct visit *v, u32 counter)
{
	return (u64)rule->table << OWNER_TABLE_SHIFT | ((u64)v->page * PAGE_BYTES + v->slot) |
	       v->shared * OWNER_SHARED | counter;
}

/* Hands a tally to a new owner. A slot that counts too little to own it has been reset since. */
GLOBAL int claim_tally(struct tally *tally, u32 rule, u64 owner)
{
	if (!tally)
		return 0;
	u64 old = tally->owner;

	if (tally->packets && old != owner && !((old ^ owner) >> OWNER_TABLE_SHIFT)) {
		u64 offset = old & ((1ULL << OWNER_TABLE_SHIFT) - 1);
		struct page *page = page_of(rule, old & OWNER_SHARED, offset / PAGE_BYTES);
		u32 counter = opaque(old) & OWNER_COUNTER;

		if (page && slot_in(page, offset)->packets[counter] >= CLAIM_PACKETS)
			add_to_slot(slot_in(page, offset), counter, tally->packets, tally->bytes);
	}
	*tally = (struct tally){.owner = owner};
	return 0;
}

INLINE void count_unlocked(const struct rule *rule, const struct visit *v, struct slot *slot,
			   struct rule_counters *counters, u32 counter, const struct packet *p)
{
	struct tally *tally = &counters->tallies[opaque(v->slot >> rule->slot_shift) % TALLIES];
	u64 owner = owner_of(rule, v, counter);
	u32 packets = slot->packets[counter];

	if (tally->owner != owner || packets < CLAIM_PACKETS) {
		add_to_slot(slot, counter, p->segments, p->bytes);
		if (unlikely((packets ^ (packets + p->segments)) >= CLAIM_PACKETS))
			claim_tally(tally, v->rule, owner);
		return;
	}
	tally->packets += p->segments;
	tally->bytes += p->bytes;
	if (tally->packets >= FLUSH_PACKETS) {
		add_to_slot(slot, counter, tally->packets, tally->bytes);
		tally->packets = tally->bytes = 0;
	}
}

INLINE void count_as(const struct rule *rule, const struct visit *v, struct page *page,
		     struct rule_counters *counters, u32 counter, const struct packet *p)
{
	add(&counters->counts[counter], p);
	if (!page || v->slot == NO_SLOT)
		return;
	struct slot *slot = slot_in(page, v->slot);

	if (v->locked)
		add_to_slot(slot, counter, p->segments, p->bytes);
	else
		count_unlocked(rule, v, slot, counters, counter, p);
	if (slot->offered < 255)
		slot->offered++;
}

/* The page is NULL for a rule without a table. */
INLINE void count_visit(const struct rule *rule, const struct visit *v, struct page *page,
			struct rule_counters *counters, const struct packet *p)
{
	if (v->answer == ANSWER_CONFORM)
		count_as(rule, v, page, counters, CONFORMED, p);
	else
		count_as(rule, v, page, counters, EXCEEDED, p);
}

INLINE void count_packet(const struct packet *p, enum verdict verdict)
{
	struct totals *totals = element(&weir_totals, 0);

	if (!totals)
		return;
	add(&totals->by_verdict[opaque(verdict) & 3], p);
	if (unlikely(p->flags >= UNPARSED))
		add(p->flags & NON_IP ? &totals->non_ip : &totals->unparsed, p);
}
