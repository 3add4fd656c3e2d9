/*
 * penalty: an entry counts its flow's excess packets as strikes. The last one replaces the record
 * by the end of the penalty, so the flow is then clean, with nobody there to free it.
 * internal/core/engine/penalty.go is the twin of this file.
 */
#pragma once

#include "events.h"
#include "protect.h"
#include "table/take.h"

INLINE bool is_penalized(const struct meter *m, u64 now_ns)
{
	return has_penalty(m->rule) && !is_clean(m, now_ns) && READ_ONCE(*m->strikes) == PENALIZED;
}

/* Comes before a charge, and forgets the strikes of a flow that has come to rest. */
INLINE void forgive_at_rest(const struct meter *m, u64 now_ns)
{
	if (has_penalty(m->rule) && is_clean(m, now_ns))
		*m->strikes = *m->strikes == PARDONED ? IMMUNE : 0;
}

/*
 * Ends the penalty of a protected packet's flow, which has no record left to judge it by. The flow
 * gets no other until it has come to rest, or it could start afresh over and over.
 */
GLOBAL int pardon(const struct work *work, struct visit *v, struct page *page)
{
	if (!work || !v || !page)
		return 0;
	const struct rule *rule = rule_at(v->rule);
	struct entry *entry = entry_in(page, v->entry);

	if (entry->clean_at_ns <= work->now_ns || !is_protected_flow(rule, &work->packet) ||
	    lock_entry(v, page) != GOT_LOCK)
		return 0;
	if (was_penalized(rule, page, v->entry)) {
		tail_in(page, v->entry)->strikes = PARDONED;
		entry->clean_at_ns = 0;
		if (!is_in_account(rule, v))
			WRITE_ONCE(set_in(page, v->set)->busy_until_ns, 0);
	}
	v->head = entry->head + LOCKED;
	unlock(&entry->head);
	return 0;
}

/*
 * Counts an excess packet against its flow. Later rules may hold their locks by now, so this waits
 * for none: while CPUs race for a flow, its penalty can begin a few packets late, but never early.
 */
GLOBAL int strike(struct visit *v, struct page *page, u64 now_ns)
{
	if (!v || !page)
		return 0;
	const struct rule *rule = rule_at(v->rule);
	struct entry *entry = entry_in(page, v->entry);
	u32 *strikes = &tail_in(page, v->entry)->strikes;

	if (!v->locked && !lock_unchanged(rule, v, page))
		return 0;
	if (entry->clean_at_ns > now_ns && *strikes < IMMUNE && ++*strikes >= rule->penalty.after) {
		*strikes = PENALIZED;
		entry->clean_at_ns = now_ns + rule->penalty.ns;
		v->counters.penalties++;
		/* A short penalty may end before the record would have. */
		if (!is_in_account(rule, v))
			WRITE_ONCE(set_in(page, v->set)->busy_until_ns, 0);
		report_penalty(v, now_ns);
	}
	if (!v->locked)
		unlock(&entry->head);
	return 0;
}
