/* The way from an offset in a page to what lies there. */
#pragma once

#include "meter/state.h"
#include "work.h"

/* The mask shows the verifier that an aligned object of this size lies within the page. */
INLINE void *in_page(struct page *page, u64 offset, u64 size)
{
	return (u8 *)page + (opaque(offset) & (PAGE_BYTES - size));
}

INLINE struct set *set_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 64);
}

INLINE struct entry *entry_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 64);
}

INLINE struct tail *tail_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 128) + sizeof(struct entry);
}

INLINE struct ring *ring_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 256) + sizeof(struct entry) + sizeof(struct tail);
}

INLINE u64 account_offset(const struct rule *rule, u32 account)
{
	return (u64)(account - 1) << rule->entry_shift;
}

/* The end of the entry's latest penalty, or zero. It has no branch, for the verifier's sake. */
INLINE u64 penalty_end(struct page *page, u32 entry)
{
	u64 strikes = READ_ONCE(tail_in(page, entry)->strikes);

	return strikes & ~PENALIZED & -opaque(strikes >> 63);
}

INLINE bool is_penalized(const struct rule *rule, struct page *page, u32 entry, u64 now_ns)
{
	return has_penalty(rule) && entry != NO_ENTRY && penalty_end(page, entry) > now_ns;
}

/* When the entry will hold neither a record nor a penalty. */
INLINE u64 kept_until(const struct rule *rule, struct page *page, u32 entry)
{
	u64 clean_at_ns = entry_in(page, entry)->clean_at_ns;

	return has_penalty(rule) ? max(clean_at_ns, penalty_end(page, entry)) : clean_at_ns;
}

INLINE struct meter locked_meter(const struct rule *rule, const struct limit *limit,
				 struct page *page, u32 entry)
{
	return (struct meter){
		.rule = rule,
		.limit = limit,
		.entry = entry_in(page, entry),
		.window = &tail_in(page, entry)->window,
		.ring = ring_in(page, entry),
		.clean_at_ns = READ_ONCE(entry_in(page, entry)->clean_at_ns),
	};
}

/* Without an entry the meter points at the page's start, and is clean, so nothing there counts. */
INLINE struct meter meter_for(const struct rule *rule, const struct limit *limit, struct page *page,
			      u32 entry)
{
	struct meter m = locked_meter(rule, limit, page, entry);

	if (unlikely(entry == NO_ENTRY))
		m.clean_at_ns = 0;
	return m;
}

/*
 * In place of a limit and a remainder, a member's entry holds the number of its account, its kind
 * and, rounded down, when those end.
 */
#define UNTIL_SHIFT 25
#define KIND_BITS   2

INLINE u64 pack_member(u32 account, enum kind kind, u64 until_ns)
{
	return (until_ns >> UNTIL_SHIFT << KIND_BITS | kind) << LIMIT_ID_BITS | account;
}

INLINE u32 account_in(u64 member)
{
	return member & LIMIT_ID_MASK;
}

INLINE enum kind kind_in(u64 member)
{
	return member >> LIMIT_ID_BITS & ((1 << KIND_BITS) - 1);
}

INLINE u64 until_in(u64 member)
{
	return member >> (LIMIT_ID_BITS + KIND_BITS) << UNTIL_SHIFT;
}
