/*
 * Finding a flow. Its hash picks a set of 31 slots and a home among them. Most flows are at home,
 * and cost one cache miss; the set's one-byte tags lead to the others.
 */
#pragma once

#include "slot.h"

INLINE u64 selectors_of(const struct packet *p)
{
	return p->src_port | (u64)p->dst_port << 16 | (u64)p->vlan << 32 | (u64)p->proto << 48;
}

INLINE void make_key(const struct key_format *format, struct visit *v, const struct packet *p)
{
	const u64(*masks)[2] = format->address_mask;
	u64 mask[2] = {p->family ? masks[IPV6][0] : masks[IPV4][0], p->family ? masks[IPV6][1] : 0};

	v->key[1] = v->key[2] = v->key[3] = v->key[4] = 0;
	v->key_kind = p->family + 1;
	if (format->fields & PER_SRC) {
		v->key[0] = p->src[0] & mask[0];
		v->key[1] = p->src[1] & mask[1];
		if (format->fields & PER_DST) {
			v->key[2] = p->dst[0] & mask[0];
			v->key[3] = p->dst[1] & mask[1];
		}
	} else if (format->fields & PER_DST) {
		v->key[0] = p->dst[0] & mask[0];
		v->key[1] = p->dst[1] & mask[1];
	} else {
		v->key[0] = selectors_of(p) & format->selector_mask;
		v->key_kind = IPV4 + 1;
	}
	if (format->is_long)
		v->key[4] = selectors_of(p) & format->selector_mask;
}

INLINE u64 mix(const struct visit *v, int i)
{
	u64 word = v->key[i], secret = config.seed[i];

	return (u64)((u32)word + (u32)secret) * ((u32)(word >> 32) + (u32)(secret >> 32));
}

/* Hashes with NH, as UMAC does, so that colliding keys cannot be chosen without the seed. */
INLINE void place(const struct rule *rule, struct visit *v)
{
	u64 hash = mix(v, 0) + mix(v, 1);

	if (rule->key.is_long)
		hash += mix(v, 2) + mix(v, 3) + mix(v, 4);
	hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
	hash = (hash ^ hash >> 32) * 0xd6e8feb86659fd93;
	u64 offset = ((hash >> 32) * rule->sets >> 32) << (WAY_BITS + rule->slot_shift);

	v->page = offset / PAGE_BYTES;
	v->set = offset % PAGE_BYTES;
	v->home = 1 + ((hash >> 16 & 0xffff) * WAYS >> 16);
	v->tag = hash >> 8;
	v->tag += 1 - one_if(v->tag);
}

INLINE u32 way_offset(const struct rule *rule, const struct visit *v, u32 way)
{
	return v->set + (way << rule->slot_shift);
}

INLINE bool key_is_at(const struct rule *rule, const struct visit *v, struct page *page, u32 offset)
{
	const struct slot *slot = slot_in(page, offset);
	u64 differ = (slot->key[0] ^ v->key[0]) | (slot->key[1] ^ v->key[1]) |
		     (kind_of(slot) ^ v->key_kind);

	if (rule->key.is_long) {
		const u64 *rest = tail_in(page, offset)->key;

		differ |= (rest[0] ^ v->key[2]) | (rest[1] ^ v->key[3]) | (rest[2] ^ v->key[4]);
	}
	return !opaque(differ);
}

/* Returns a bit for each way with this tag, comparing eight at a time. */
INLINE u64 ways_tagged(const struct set *set, u8 tag)
{
	const u64 *tags = (const u64 *)set->tags, low_bits = 0x7f7f7f7f7f7f7f7f;
	u64 ways = 0;

#pragma unroll
	for (int i = 0; i < 4; i++) {
		u64 differ = tags[i] ^ tag * 0x0101010101010101;
		u64 equal = ~(((differ & low_bits) + low_bits) | differ | low_bits);

		ways |= (equal * 0x0002040810204081 >> 56) << 8 * i;
	}
	return ways & ~1ULL;
}

INLINE u32 search_set(const struct rule *rule, const struct visit *v, struct page *page)
{
	u64 ways = ways_tagged(set_in(page, v->set), v->tag);

	for (int i = 0; i < WAYS && ways; i++, ways &= ways - 1) {
		u32 offset = way_offset(rule, v, lowest_bit(ways));

		if (key_is_at(rule, v, page, offset))
			return offset;
	}
	return NO_SLOT;
}

GLOBAL int find_away_from_home(const struct visit *v, struct page *page)
{
	return v && page ? search_set(rule_at(v->rule), v, page) : NO_SLOT;
}

/* Starts the miss that a flow away from home will need, beside the home's own. */
INLINE void fetch_tags(const struct visit *v, struct page *page)
{
	READ_ONCE(set_in(page, v->set)->lock);
}

INLINE u32 find(const struct rule *rule, const struct visit *v, struct page *page)
{
	u32 home = way_offset(rule, v, v->home);

	fetch_tags(v, page);
	if (likely(key_is_at(rule, v, page, home)))
		return home;
	return find_away_from_home(v, page);
}

/* So many sets' tags stay in a core's cache, where all cores had better only read them. */
#define CACHED_SETS 8192

/*
 * Starts the flow's cache misses, to overlap with reading the clock. BPF has no prefetch, and the
 * clock waits for loads but not for stores. It does wait for a load of anything stored after this,
 * even a return address, so this must come last. A flow that this CPU saw just now is left alone:
 * it is in the cache, and other CPUs may be reading it too.
 */
INLINE void touch(const struct rule *rule, const struct visit *v, struct page *page,
		  struct rule_counters *counters)
{
	u64 recent = opaque(v->tag) % RECENT;
	u32 home = way_offset(rule, v, v->home);

	if (!counters || counters->recent[recent] == (u16)v->page)
		return;
	counters->recent[recent] = v->page;
	WRITE_ONCE(slot_in(page, home)->touched, 0);
	if (rule->slot_shift > 6)
		WRITE_ONCE(tail_in(page, home)->touched, 0);
	if (rule->sets > CACHED_SETS)
		WRITE_ONCE(set_in(page, v->set)->touched, 0);
}
