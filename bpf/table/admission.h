/*
 * new-flows: the rate at which flows without an entry may take one. It is a token bucket in one
 * word, which holds the time up to which the rate's earnings are spent. That is never in the
 * future, so it stays true when the rate changes. Refusing a flow only reads the word.
 */
#pragma once

#include "lanes.h"
#include "table/entry.h"

/* Added to every time here, so that the zero in a new table is long ago. */
#define ADMISSION_OFFSET_NS (1ULL << 62)
/* A try fails only if another CPU has just admitted a flow. */
#define ADMISSION_TRIES 16

INLINE bool needs_admission(const struct turn *t)
{
	return has_new_flows(t->rule) && t->v->entry == NO_ENTRY &&
	       !(t->rule->has_overrides && t->v->is_named);
}

/* The first set keeps the word for the whole table. */
INLINE u64 *admitted_until(struct page *first_page)
{
	return &set_in(first_page, 0)->admitted_until_ns;
}

/* Returns the word after one more flow, or zero if that flow may not enter. */
INLINE u64 next_admission(const struct admission *admission, u64 until_ns, u64 now_ns)
{
	now_ns += ADMISSION_OFFSET_NS;
	until_ns = max(until_ns, now_ns - admission->depth_ns) + admission->interval_ns;
	return until_ns <= now_ns ? until_ns : 0;
}

INLINE bool may_enter(const struct turn *t)
{
	struct page *page = page_at(t, false, 0);

	return page && next_admission(&t->rule->admission, READ_ONCE(*admitted_until(page)),
				      t->work->now_ns);
}

enum attempt {
	REFUSED,
	ADMITTED,
	OVERTAKEN
};

/* Apart from the loop that calls it, so that the verifier walks its branches only once. */
GLOBAL int try_to_admit(struct page *first_page, u32 rule, u64 now_ns)
{
	if (!first_page)
		return REFUSED;
	u64 *word = admitted_until(first_page), seen = READ_ONCE(*word);
	u64 next = next_admission(&rule_at(rule)->admission, seen, now_ns);

	if (!next)
		return REFUSED;
	return __sync_val_compare_and_swap(word, seen, next) == seen ? ADMITTED : OVERTAKEN;
}

/* Spends one flow's admission, if there is one to spend. */
GLOBAL int admit(struct page *first_page, u32 rule, u64 now_ns)
{
	int attempt = OVERTAKEN;

	for (int i = 0; i < ADMISSION_TRIES && attempt == OVERTAKEN; i++)
		attempt = try_to_admit(first_page, rule, now_ns);
	return attempt == ADMITTED;
}
