/* One rule's dealings with one packet, and the way from there to the flow's slot. */
#pragma once

#include "state.h"

#define NO_SLOT PAGE_BYTES

enum answer {
	ANSWER_CONFORM,
	ANSWER_WAIT,
	ANSWER_COUNT,
	ANSWER_MARK,
	ANSWER_DROP
};

/* It holds offsets and no pointers, so that global functions and maps can take it. */
struct visit {
	u64 key[5];
	/* When the last override that would have won ended. */
	u64 ended_at_ns;
	u32 page;
	/* Byte offsets in the page. The slot is NO_SLOT while the flow has none. */
	u16 set, slot;
	u32 limit_id, stamp;
	u8 rule, key_kind, home, tag;
	u8 kind, answer;
	/* The slot is a group's, or that of per: all. */
	bool shared;
	bool locked;
};

/* The mask shows the verifier that an aligned object of this size lies within the page. */
INLINE void *in_page(struct page *page, u64 offset, u64 size)
{
	return (u8 *)page + (opaque(offset) & (PAGE_BYTES - size));
}

INLINE struct set *set_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 64);
}

INLINE struct slot *slot_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 64);
}

INLINE struct tail *tail_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 128) + sizeof(struct slot);
}

INLINE struct ring *ring_in(struct page *page, u32 offset)
{
	return in_page(page, offset, 256) + sizeof(struct slot) + sizeof(struct tail);
}

INLINE u32 kind_of(const struct slot *slot)
{
	return slot->label & KIND_MASK;
}

INLINE u32 stamp_of(const struct slot *slot)
{
	return slot->label & ~KIND_MASK;
}

INLINE u32 *lock_of(struct slot *slot)
{
	return (u32 *)slot;
}

/* Without a slot the meter points at the page's start, and is clean, so nothing there counts. */
INLINE struct meter meter_for(const struct rule *rule, const struct limit *limit, struct page *page,
			      u32 slot)
{
	return (struct meter){
		.rule = rule,
		.limit = limit,
		.slot = slot_in(page, slot),
		.window = &tail_in(page, slot)->window,
		.ring = ring_in(page, slot),
		.clean_at_ns = slot == NO_SLOT ? 0 : READ_ONCE(slot_in(page, slot)->clean_at_ns),
	};
}

/*
 * Whether the slot's own limit holds without a search: this policy chose it for good, or the next
 * policy did, while this packet was still on its way through the old program.
 */
INLINE bool limit_is_settled(const struct slot *slot)
{
	return likely(stamp_of(slot) == config.stamp) ||
	       stamp_of(slot) > (config.stamp | LOOK_AGAIN);
}
