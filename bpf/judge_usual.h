/*
 * Judging a usual packet by one or two rules, unrolled, so that their parameters are constants to
 * the verifier. Each function measures the packet on its way, and returns false if judge_any must
 * start again.
 */
#pragma once

#include "judge_any.h"
#include "lane.h"
#include "parse_usual.h"

INLINE bool judge_one(context *ctx, u32 index, const struct rule *rule, struct visit *copy,
		      struct packet *p, u64 *now_ns, struct decision *d)
{
	struct lane l = {.rule = rule, .copy = copy};

	lane_aim(&l, index, p);
	if (unlikely(!l.counters || (rule->kind == LIMITING && !l.page)))
		return false;
	if (rule->kind == LIMITING) {
		lane_touch(&l);
		*now_ns = clock_ns();
		lane_fetch_tags(&l);
	}
	measure_usual(ctx, p);
	if (unlikely(!lane_look(&l, p, *now_ns)))
		return false;
	if (l.v.answer != ANSWER_DROP && unlikely(!lane_hold(&l, p, *now_ns, d))) {
		lane_give_up(&l);
		return false;
	}
	lane_settle(&l, p, *now_ns, d);
	return true;
}

INLINE bool hold_both(struct lane *a, struct lane *b, const struct packet *p, u64 now_ns,
		      struct decision *d)
{
	if (a->rule->lock_rank == 0)
		return lane_hold(a, p, now_ns, d) && lane_hold(b, p, now_ns, d);
	return lane_hold(b, p, now_ns, d) && lane_hold(a, p, now_ns, d);
}

INLINE bool judge_two(context *ctx, struct visit *copies, struct packet *p, u64 *now_ns,
		      struct decision *d)
{
	struct lane a = {.rule = rule_at(0), .copy = &copies[0]};
	struct lane b = {.rule = rule_at(1), .copy = &copies[1]};

	lane_aim(&a, 0, p);
	lane_aim(&b, 1, p);
	lane_touch(&a);
	lane_touch(&b);
	*now_ns = clock_ns();
	lane_fetch_tags(&a);
	lane_fetch_tags(&b);
	measure_usual(ctx, p);
	if (unlikely(!lane_look(&a, p, *now_ns) || !lane_look(&b, p, *now_ns)))
		return false;
	if (a.v.answer != ANSWER_DROP && b.v.answer != ANSWER_DROP &&
	    unlikely(!hold_both(&a, &b, p, *now_ns, d))) {
		lane_give_up(&a);
		lane_give_up(&b);
		return false;
	}
	lane_settle(&a, p, *now_ns, d);
	lane_settle(&b, p, *now_ns, d);
	return true;
}

INLINE bool judge_short(context *ctx, int count, struct packet *p, u64 *now_ns, struct decision *d)
{
	u64 rules;

	classify(&rules, p, 1);
	if (unlikely(!rules)) {
		measure_usual(ctx, p);
		return true;
	}
	struct work *work = element(&weir_work, 0);

	if (unlikely(!work))
		return false;
	if (count == 1 || rules == 1)
		return judge_one(ctx, 0, rule_at(0), work->visits, p, now_ns, d);
	if (rules == 2)
		return judge_one(ctx, 1, rule_at(1), work->visits, p, now_ns, d);
	return judge_two(ctx, work->visits, p, now_ns, d);
}

/*
 * The commonest policy is one bucket for each address, with no match, that drops. Knowing so much,
 * the compiler saves a quarter of the instructions. The verifier can only remove branches.
 */
INLINE bool judge_plain(context *ctx, struct packet *p, u64 *now_ns, struct decision *d)
{
	const struct rule *r = rule_at(0);
	const u64 *mask = r->key.address_mask[p->family];
	const struct rule rule = {
		.key =
			{
				.address_mask = {{mask[0], mask[1]}, {mask[0], mask[1]}},
				.fields = r->key.fields & PER_SRC ? PER_SRC : PER_DST,
			},
		.kind = LIMITING,
		.algorithm = TOKEN_BUCKET,
		.action = ACTION_DROP,
		.slot_shift = 6,
		.limit_id = r->limit_id,
		.table = r->table,
		.sets = r->sets,
		.counter = r->counter,
		.in_bytes = r->in_bytes,
		.overhead_bytes = r->overhead_bytes,
		.has_overrides = r->has_overrides,
	};
	struct visit copy;

	return judge_one(ctx, 0, &rule, &copy, p, now_ns, d);
}
