/*
 * Judging by any policy. Each step is a global function that takes the next rule from a set, so
 * the verifier sees it once, and a packet pays only for the rules that match.
 */
#pragma once

#include "classify.h"
#include "probe.h"
#include "visit.h"

/* Too large for the stack. A program is not preempted by itself, so one for each CPU will do. */
struct work {
	struct packet packet;
	struct decision decision;
	struct rule_set to_look, to_settle;
	/* By lock rank, not by index. */
	struct rule_set to_hold;
	u64 now_ns;
	bool dropped;
	struct visit visits[MAX_RULES];
};

ARRAY(BPF_MAP_TYPE_PERCPU_ARRAY, struct work, 1, 0) weir_work SEC(".maps");

INLINE bool is_empty(const struct rule_set *s)
{
	return !(s->words[0] | s->words[1] | s->words[2] | s->words[3]);
}

/* Removes the first rule of a set that is not empty. */
INLINE u32 pop(struct rule_set *s)
{
	u64 empty0 = 1 - one_if(s->words[0]), empty1 = empty0 & (1 - one_if(s->words[1]));
	u64 i = opaque(empty0 + empty1 + (empty1 & (1 - one_if(s->words[2])))) % RULE_WORDS;
	u64 word = s->words[i];

	s->words[i] = word & (word - 1);
	return opaque(64 * i + lowest_bit(word)) % MAX_RULES;
}

/* Each step returns whether it has more rules to take. */
GLOBAL int look_next(struct work *work)
{
	if (!work)
		return false;
	u32 index = pop(&work->to_look);
	const struct rule *rule = rule_at(index);
	struct visit *v = &work->visits[index];
	struct page *page = aim(index, rule, v, &work->packet);

	if (page && !v->shared)
		touch(rule, v, page, counters_of(rule));
	if (!work->now_ns)
		work->now_ns = clock_ns();
	if (page)
		look(index, v, page, &work->packet, work->now_ns);
	if (v->answer == ANSWER_DROP)
		work->dropped = true;
	else if (wants_charge(v))
		work->to_hold.words[opaque(rule->lock_rank / 64) % RULE_WORDS] |=
			1ULL << rule->lock_rank % 64;
	return !is_empty(&work->to_look);
}

GLOBAL int hold_next(struct work *work)
{
	if (!work)
		return false;
	u32 index = config.by_lock_rank[pop(&work->to_hold)];
	struct visit *v = &work->visits[index];
	struct page *page = page_of(index, v->shared, v->page);

	if (page)
		hold(rule_at(index), v, page, &work->packet, work->now_ns, &work->decision);
	work->dropped = v->answer == ANSWER_DROP;
	return !work->dropped && !is_empty(&work->to_hold);
}

GLOBAL int settle_next(struct work *work)
{
	if (!work)
		return false;
	u32 index = pop(&work->to_settle);
	const struct rule *rule = rule_at(index);
	struct visit *v = &work->visits[index];
	struct page *page = rule->kind == LIMITING ? page_of(index, v->shared, v->page) : NULL;

	if (page && !work->dropped && wants_charge(v))
		take_charge(rule, element(&weir_limits, v->limit_id), v, page, &work->packet,
			    work->now_ns);
	leave(rule, v, page, counters_of(rule), &work->packet);
	note(rule, v, &work->decision);
	return !is_empty(&work->to_settle);
}

INLINE void judge_any(struct work *work)
{
	classify(work->to_look.words, &work->packet, RULE_WORDS);
	if (is_empty(&work->to_look))
		return;
	work->to_settle = work->to_look;
	work->to_hold = (struct rule_set){};
	work->now_ns = 0;
	work->dropped = false;
	for (u32 i = 0; i < config.rule_count && look_next(work); i++)
		;
	if (!work->dropped && !is_empty(&work->to_hold))
		for (u32 i = 0; i < config.rule_count && hold_next(work); i++)
			;
	for (u32 i = 0; i < config.rule_count && settle_next(work); i++)
		;
}
