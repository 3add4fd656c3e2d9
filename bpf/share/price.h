/*
 * What a total's backlog makes a packet cost its flow. A price is the time for one unit, in 2^-16
 * ns. internal/core/share/price.go is the twin of this file, and explains the curve.
 */
#pragma once

#include "arithmetic.h"
#include "work.h"

#define PRICE_SHIFT 16
#define PRICE_STEPS 4096
#define LONGEST_NS  4000000000ULL
#define SLOWEST	    64

#define STEPS_PER_MARKUP 2
#define MOST_MARKUP	 64

/* Stops at the largest number. */
INLINE u64 product(u64 a, u64 b)
{
	struct wide whole = multiply(a, b);

	return whole.low | -one_if(whole.high);
}

INLINE u64 free_backlog_ns(const struct pool *pool)
{
	return pool->limit.depth.ns / 4;
}

INLINE u64 price_at(u64 base, u64 steps)
{
	u64 rise = (2 * steps + 30 * steps * steps * steps / (PRICE_STEPS * PRICE_STEPS)) / 16;

	return product(base, (256 + rise % 256) << rise / 256) / 256;
}

/* Takes in the next total out, whose backlog must be more than what is free. */
INLINE void add_price(struct quote *q, const struct pool *pool, u64 base, u64 backlog_ns)
{
	u64 steps = min((backlog_ns - free_backlog_ns(pool)) / pool->step_ns, PRICE_STEPS);

	q->price = max(q->price, product(price_at(base, steps), 256 + q->markup) / 256);
	q->markup = max(q->markup, min(steps / STEPS_PER_MARKUP, MOST_MARKUP));
}

/* Turns the highest price of the totals above a flow into the flow's own. */
INLINE u64 price_for(const struct limit *flow, u64 highest)
{
	u64 price = highest / flow->weight;

	return flow->guaranteed_price ? min(price, flow->guaranteed_price) : price;
}

/* The time that so many units take at the flow's share, or zero if its own rate is tighter. */
INLINE u64 cost_at(const struct limit *flow, u64 price, u64 units)
{
	u64 own_ns = time_for(flow, units).ns, ns = product(price, units) >> PRICE_SHIFT;

	return ns <= own_ns ? 0 : min(ns, max(LONGEST_NS, SLOWEST * own_ns));
}
