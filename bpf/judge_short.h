/*
 * Judging by a policy of at most two rules. Each step is unrolled for each rule, whose parameters
 * are then constants to the verifier, and a usual packet calls nothing but the clock.
 */
#pragma once

#include "classify.h"
#include "visit.h"

INLINE u64 clock_ns(const struct probe *probe)
{
	return probe ? probe->now_ns : bpf_ktime_get_ns();
}

INLINE bool holds_up(u32 index, struct visit *v, struct page *page, const struct packet *p,
		     u64 now_ns, struct decision *d)
{
	if (!page || !wants_charge(v))
		return true;
	hold(rule_at(index), v, page, p, now_ns, d);
	return v->answer != ANSWER_DROP;
}

/* Returns the time of arrival, or zero if no rule needed it. */
INLINE u64 judge_short(int count, const struct packet *p, const struct probe *probe,
		       struct decision *d)
{
	struct page *first_page = NULL, *second_page = NULL;
	struct visit first, second;
	u64 rules, now_ns = 0;

	classify(&rules, p, 1);
	bool has_first = rules & 1;
	bool has_second = count > 1 && rules & 2;

	if (has_first)
		first_page = aim(0, &first, p);
	if (has_second)
		second_page = aim(1, &second, p);
	if ((has_first && first.kind == LIMITING) || (has_second && second.kind == LIMITING))
		now_ns = clock_ns(probe);
	if (first_page)
		first_page = look(0, &first, first_page, p, now_ns);
	if (second_page)
		second_page = look(1, &second, second_page, p, now_ns);

	bool dropped = (has_first && first.answer == ANSWER_DROP) ||
		       (has_second && second.answer == ANSWER_DROP);

	if (count == 1 || rule_at(0)->lock_rank == 0)
		dropped = dropped || !holds_up(0, &first, first_page, p, now_ns, d) ||
			  !holds_up(1, &second, second_page, p, now_ns, d);
	else
		dropped = dropped || !holds_up(1, &second, second_page, p, now_ns, d) ||
			  !holds_up(0, &first, first_page, p, now_ns, d);

	if (has_first) {
		settle(rule_at(0), &first, first_page, p, now_ns, dropped);
		note(rule_at(0), &first, d);
	}
	if (has_second) {
		settle(rule_at(1), &second, second_page, p, now_ns, dropped);
		note(rule_at(1), &second, d);
	}
	return now_ns;
}
