/* One flow's state, as the algorithms see it. Amounts are in the rate's units. */
#pragma once

#include "arithmetic.h"

struct meter {
	const struct rule *rule;
	const struct limit *limit;
	struct slot *slot;
	struct window *window;
	struct ring *ring;
	/* Read once, since a reset writes it without the lock. Zero for a flow without a slot. */
	u64 clean_at_ns;
};

INLINE u32 limit_id_of(const struct slot *slot)
{
	return slot->packed & ((1 << LIMIT_ID_BITS) - 1);
}

/* A flow with nothing on record is the same as a new one. */
INLINE bool is_clean(const struct meter *m, u64 now_ns)
{
	return m->clean_at_ns <= now_ns;
}

/* Another CPU may have started the window after this one read the clock. */
INLINE u64 windows_since(const struct meter *m, u64 start_ns, u64 now_ns, u64 *elapsed_ns)
{
	u64 since_ns = now_ns - min(start_ns, now_ns);

	*elapsed_ns = since_ns;
	if (since_ns < m->rule->window_ns)
		return 0;
	*elapsed_ns = since_ns % m->rule->window_ns;
	return since_ns / m->rule->window_ns;
}

/* How many windows so many units fill, the last one in part. */
INLINE u64 windows_to_pay(const struct meter *m, u64 units)
{
	if (likely(units <= m->limit->allowance))
		return one_if(units);
	return (units - 1) / m->limit->allowance + 1;
}

/* What is left of so many units after each of some windows has paid an allowance. */
INLINE u64 unpaid(const struct meter *m, u64 units, u64 windows)
{
	return units - min(units, windows * m->limit->allowance);
}
