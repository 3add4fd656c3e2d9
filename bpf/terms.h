/*
 * Finding a flow's terms: its limit or its group's account, or that it is exempt or blocked.
 * Searching the overrides takes a hash lookup for each shape of prefix, so the flow's entry
 * remembers the result until the policy changes or the override ends.
 */
#pragma once

#include "lanes.h"
#include "table/take.h"

#define MAX_SHAPES 256

/* Sets the visit's kind and limit. A group's number and the end of its override go to *member. */
GLOBAL int search_overrides(struct visit *v, u64 now_ns, u64 *member)
{
	if (!v || !member)
		return 0;
	const struct rule *rule = rule_at(v->rule);
	u64 family = opaque(v->key_kind - 1) & 1;

	for (u32 i = 0; i < config.max_shapes && i < MAX_SHAPES && i < rule->shapes[family]; i++) {
		struct override_key key = {.shape = rule->first_shape[family] + i};
		const struct shape *shape = element(&weir_shapes, key.shape);

		if (!shape)
			break;
		key.words[0] = v->key[0] & shape->mask[0];
		key.words[1] = v->key[1] & shape->mask[1];
		if (has_long_key(rule)) {
			key.words[2] = v->key[2] & shape->mask[2];
			key.words[3] = v->key[3] & shape->mask[3];
			key.words[4] = v->key[4];
		}
		const struct override *override = bpf_map_lookup_elem(&weir_overrides, &key);

		if (!override)
			continue;
		const struct treatment *treatment = &override->temporary;
		u64 until_ns = override->until_ns;

		if (now_ns >= until_ns) {
			v->ended_at_ns = max(v->ended_at_ns, until_ns);
			treatment = &override->lasting;
			until_ns = ~0ULL >> 1;
		}
		if (treatment->kind == ABSENT)
			continue;
		if (config.has_new_flows)
			v->is_named = true;
		v->kind = treatment->kind;
		v->limit_id = treatment->limit_id;
		if (treatment->group)
			*member = pack_member(treatment->group, until_ns);
		break;
	}
	return 0;
}

/* Returns the page of a group's account, and its offset there. */
INLINE struct page *account_page(const struct turn *t, u64 member, u32 *page, u32 *entry)
{
	u64 offset = (u64)(group_in(member) - 1) << t->rule->entry_shift;

	*page = offset / PAGE_BYTES;
	*entry = offset % PAGE_BYTES;
	return page_at(t, true, *page);
}

/* Follows a member's entry to its account, if this policy has been there. */
INLINE struct page *recall_account(const struct turn *t, u64 member)
{
	struct visit *v = t->v;
	u32 number, offset;
	struct page *page = account_page(t, member, &number, &offset);

	if (unlikely(!page || (t->rule->has_timed && t->work->now_ns >= until_in(member))))
		return NULL;
	struct entry *account = entry_in(page, offset);
	u32 head = read_head(account);

	v->limit_id = limit_id_of(account);
	fence();
	if (unlikely((head & LABEL) != config.epoch ||
		     (READ_ONCE(account->head) & LABEL) != config.epoch))
		return NULL;
	v->in_account = true;
	v->page = number;
	v->entry = offset;
	v->head = head;
	return page;
}

/* Returns the page to charge if the flow's entry knows its terms, and otherwise NULL. */
INLINE struct page *recall_terms(const struct turn *t, struct page *page)
{
	struct visit *v = t->v;

	if (unlikely(v->entry == NO_ENTRY || (v->head & EPOCH) != config.epoch))
		return NULL;
	const struct entry *entry = entry_in(page, v->entry);
	u64 packed = READ_ONCE(entry->packed);

	/* Whoever changes an entry's key or terms first takes the label off its head. */
	fence();
	if (unlikely((READ_ONCE(entry->head) & ~LOCKED) != v->head))
		return NULL;
	if (t->rule->has_groups && likely(v->head & MEMBER))
		return recall_account(t, packed);
	v->limit_id = packed & LIMIT_ID_MASK;
	return !t->rule->has_timed || is_in_force(v->limit_id, t->work->now_ns) ? page : NULL;
}

/* Returns the page to charge, or NULL for a flow that is exempt or blocked. */
INLINE struct page *choose_terms(const struct turn *t, struct page *page)
{
	struct visit *v = t->v;
	u64 member = 0;

	v->limit_id = t->rule->limit_id;
	if (has_new_flows(t->rule))
		v->is_named = false;
	search_overrides(v, t->work->now_ns, &member);
	/* Without an epoch in the head, look has the entry retuned. */
	v->head &= ~EPOCH;
	if (v->kind != LIMITING)
		return NULL;
	if (!t->rule->has_groups || !member)
		return page;
	u32 number, offset;

	remember_member(v, page, t->work->now_ns, member);
	page = account_page(t, member, &number, &offset);
	v->in_account = true;
	v->page = number;
	v->entry = offset;
	if (page)
		v->head = read_head(entry_in(page, offset));
	return page;
}

INLINE struct page *find_terms(const struct turn *t, struct page *page)
{
	struct visit *v = t->v;

	if (!t->rule->has_overrides)
		return page;
	v->kind = LIMITING;
	v->in_account = false;
	v->ended_at_ns = 0;
	struct page *recalled = recall_terms(t, page);

	return likely(recalled) ? recalled : choose_terms(t, page);
}
