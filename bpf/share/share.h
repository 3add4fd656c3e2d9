/*
 * A rule's steps at the totals above a flow: get a quote while looking, pay while holding, and
 * count while settling. internal/core/share has the method, and its quote.go is the twin of this
 * file.
 */
#pragma once

#include "meter/shared_bucket.h"
#include "share/lease.h"
#include "share/price.h"
#include "table/take.h"

INLINE bool shares(const struct rule *rule)
{
	return config.pool_ids && rule->pools;
}

/* Adds one total to the quote, and returns the number of the total that it lies in. */
INLINE u32 quote_level(struct quote *q, struct level *level, const struct rule *rule,
		       const struct limit *flow, u64 now_ns)
{
	const struct pool *pool = element(&weir_pools, level->pool);

	if (unlikely(!pool))
		return 0;
	const struct pool_bucket *bucket = element(&weir_buckets, pool->id);
	const struct lease *lease = element(&weir_leases, level->lease = q->first_lease + pool->id);

	if (unlikely(!bucket || !lease))
		return 0;
	u64 ahead_ns = max(READ_ONCE(bucket->rest_at_ns), now_ns) - now_ns;

	q->depth++;
	if (likely(ahead_ns + q->first_units * (pool->limit.unit.ns + 1) <= free_backlog_ns(pool)))
		return pool->limit.pool;
	struct span left = lease_left(lease, now_ns);
	u64 backlog_ns = ahead_ns - min(left.ns, ahead_ns);

	if (!span_less(left, time_for(&pool->limit, q->first_units)))
		ahead_ns = lease->until_ns - now_ns;
	if (!has_room(&pool->limit, ahead_ns, left, q->first_units) ||
	    (rule->has_guarantees && !flow->guaranteed_price && backlog_ns > nearly_full_ns(pool)))
		q->is_full = true;
	if (backlog_ns > free_backlog_ns(pool))
		q->price =
			max(q->price,
			    price_at(pool, rule->shares_by_rate ? flow->price : pool->limit.price,
				     backlog_ns));
	return pool->limit.pool;
}

/* Asks the totals above the visit's flow about the packet. It writes nothing that CPUs share. */
GLOBAL int quote_totals(struct visit *v, u64 now_ns)
{
	const struct limit *flow = v ? element(&weir_limits, limit_id_for(v)) : NULL;

	if (!flow)
		return 0;
	const struct rule *rule = rule_at(v->rule);
	struct quote *q = &v->quote;
	u32 number = flow->pool;

	q->first_lease = first_lease();
	q->price = 0;
	/* During a swap, an old program may meet the number of a total that it does not have. */
	for (u32 i = 0; i < MAX_LEVELS && number - 1 < rule->pools && i == q->depth; i++) {
		q->levels[i].pool = rule->first_pool + number - 1;
		number = quote_level(q, &q->levels[i], rule, flow, now_ns);
	}
	if (q->price) {
		q->price = price_for(flow, q->price);
		q->first_cost_ns = cost_at(flow, q->price, q->first_units);
		q->cost_ns = q->units == q->first_units ? q->first_cost_ns
							: cost_at(flow, q->price, q->units);
	}
	return 0;
}

/* Pays each total from this CPU's lease. It fails only if other CPUs have got there first. */
GLOBAL int pay_totals(struct visit *v, u64 now_ns)
{
	if (!v)
		return false;
	struct quote *q = &v->quote;

	for (u32 i = 0; i < MAX_LEVELS && i < q->depth; i++) {
		const struct pool *pool = element(&weir_pools, q->levels[i].pool);
		struct lease *lease = element(&weir_leases, q->levels[i].lease);

		if (unlikely(!pool || !lease))
			return false;
		struct span left = lease_left(lease, now_ns),
			    cost = time_for(&pool->limit, q->units);

		if (likely(!span_less(left, cost))) {
			lease->left = span_subtract(&pool->limit, left, cost);
		} else if (!keep_renewing(v, pool, lease, now_ns)) {
			return false;
		}
		q->paid++;
	}
	return true;
}

/* Takes back what was paid for a packet that another CPU's packet has turned into excess. */
GLOBAL int refund_totals(struct visit *v)
{
	for (u32 i = 0; v && i < MAX_LEVELS && i < v->quote.paid; i++) {
		const struct pool *pool = element(&weir_pools, v->quote.levels[i].pool);
		struct lease *lease = element(&weir_leases, v->quote.levels[i].lease);

		if (pool && lease)
			refund(lease, &pool->limit, v->quote.units);
	}
	return 0;
}

GLOBAL int count_in_totals(const struct quote *q, u32 counter, u64 packets, u64 bytes)
{
	for (u32 i = 0; q && i < MAX_LEVELS && i < q->depth; i++) {
		struct lease *lease = element(&weir_leases, q->levels[i].lease);

		if (likely(lease)) {
			struct count *count = &lease->counts[opaque(counter) & 1];

			count->packets += packets;
			count->bytes += bytes;
		}
	}
	return 0;
}

/* Until it is asked, the quote is that of a packet under no total. */
INLINE void clear_quote(const struct turn *t)
{
	struct quote *q = &t->v->quote;

	if (!shares(t->rule))
		return;
	q->first_cost_ns = q->cost_ns = 0;
	q->depth = q->paid = 0;
	if (config.fragments_together)
		q->may_overdraw = false;
	q->is_full = t->v->by_total = false;
}

INLINE void get_quote(const struct turn *t, u64 first_units, u64 units)
{
	if (!shares(t->rule))
		return;
	t->v->quote.first_units = first_units;
	t->v->quote.units = units;
	quote_totals(t->v, t->work->now_ns);
}

/* Turns what the flow's own rate says of the packet into what it and the quote say together. */
INLINE bool fits_share(const struct turn *t, const struct meter *m, bool fits_rate)
{
	const struct quote *q = &t->v->quote;

	if (!shares(t->rule))
		return fits_rate;
	if (likely(fits_rate && !q->is_full &&
		   (!q->first_cost_ns || affords(m, t->work->now_ns, q->first_cost_ns)))) {
		t->v->by_total = false;
		return true;
	}
	t->v->by_total = fits_rate || q->first_cost_ns;
	return false;
}

INLINE bool pay(const struct turn *t)
{
	if (!shares(t->rule) || likely(pay_totals(t->v, t->work->now_ns)))
		return true;
	t->v->by_total = true;
	return false;
}

/* Charges the flow at its share, unless its own rate is tighter. */
INLINE bool charge_share(const struct turn *t, const struct meter *m)
{
	if (!shares(t->rule) || !t->v->quote.cost_ns)
		return false;
	charge_time(m, t->work->now_ns, t->v->quote.cost_ns);
	return true;
}

INLINE void settle_totals(const struct turn *t)
{
	const struct packet *p = &t->work->packet;
	struct visit *v = t->v;

	if (!shares(t->rule))
		return;
	if (unlikely(v->quote.paid &&
		     (v->answer != ANSWER_CONFORM || t->work->decision.verdict == VERDICT_DROP)))
		refund_totals(v);
	count_in_totals(&v->quote, v->answer != ANSWER_CONFORM, segments_of(p), p->bytes);
}
