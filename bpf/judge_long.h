/*
 * Judging by any policy. Each step is a global function that takes the next rule from a set, so
 * the verifier sees it once, and a packet pays only for the rules that match.
 */
#pragma once

#include "judge_short.h"

/* Too large for the stack. A program is not preempted by itself, so one for each CPU will do. */
struct work {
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
GLOBAL int look_next(struct work *work, const struct packet *p)
{
	if (!work || !p)
		return false;
	u32 index = pop(&work->to_look);
	struct visit *v = &work->visits[index];
	struct page *page = aim(index, v, p);

	if (page)
		look(index, v, page, p, work->now_ns);
	if (v->answer == ANSWER_DROP) {
		work->dropped = true;
	} else if (wants_charge(v)) {
		u8 rank = rule_at(index)->lock_rank;

		work->to_hold.words[opaque(rank / 64) % RULE_WORDS] |= 1ULL << rank % 64;
	}
	return !is_empty(&work->to_look);
}

GLOBAL int hold_next(struct work *work, const struct packet *p, struct decision *d)
{
	if (!work || !p || !d)
		return false;
	u32 index = config.by_lock_rank[pop(&work->to_hold)];
	struct visit *v = &work->visits[index];

	work->dropped = !holds_up(index, v, page_of(index, v->shared, v->page), p, work->now_ns, d);
	return !work->dropped && !is_empty(&work->to_hold);
}

GLOBAL int settle_next(struct work *work, const struct packet *p, struct decision *d)
{
	if (!work || !p || !d)
		return false;
	u32 index = pop(&work->to_settle);
	struct visit *v = &work->visits[index];
	const struct rule *rule = rule_at(index);
	struct page *page = rule->kind == LIMITING ? page_of(index, v->shared, v->page) : NULL;

	settle(rule, v, page, p, work->now_ns, work->dropped);
	note(rule, v, d);
	return !is_empty(&work->to_settle);
}

GLOBAL int classify_work(struct work *work, const struct packet *p)
{
	if (!work || !p)
		return false;
	classify(work->to_look.words, p, RULE_WORDS);
	work->to_settle = work->to_look;
	work->to_hold = (struct rule_set){};
	work->dropped = false;
	return !is_empty(&work->to_look);
}

GLOBAL int take_steps(struct work *work, const struct packet *p, struct decision *d)
{
	if (!work)
		return 0;
	for (u32 i = 0; i < config.rule_count && look_next(work, p); i++)
		;
	if (!work->dropped && !is_empty(&work->to_hold))
		for (u32 i = 0; i < config.rule_count && hold_next(work, p, d); i++)
			;
	for (u32 i = 0; i < config.rule_count && settle_next(work, p, d); i++)
		;
	return 0;
}

INLINE u64 judge_long(const struct packet *p, const struct probe *probe, struct decision *d)
{
	struct work *work = element(&weir_work, 0);

	if (!work || !classify_work(work, p))
		return 0;
	work->now_ns = clock_ns(probe);
	take_steps(work, p, d);
	return work->now_ns;
}
