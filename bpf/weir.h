/*
 * A packet's way, for either hook. Before including this, a hook defines its context type,
 * its SECTION, the return code FORWARD, and:
 *
 *   frame_bytes               measure the whole frame
 *   load_bytes, store_bytes   copy from and to it
 *   describe                  fill in what the context knows of its type and tag
 *   is_aggregate              say whether GSO or GRO has joined several packets
 *   split_aggregate           count an aggregate as its segments
 *   schedule                  apply the decision's firewall mark and delay
 *   discard                   choose the return code that drops the packet
 */
#pragma once

#include "judge_usual.h"
#include "parse_any.h"

INLINE int carry_out(context *ctx, const struct packet *p, const struct decision *d, u64 now_ns)
{
	count_packet(p, d->verdict);
	if (config.monitor)
		return FORWARD;
	if (d->verdict == VERDICT_DROP)
		return discard(ctx, p);
	if (config.actions & (1 << ACTION_DSCP | 1 << ACTION_ECN) && d->tos_mask)
		set_tos(ctx, p, d->tos, d->tos_mask);
	schedule(ctx, d, now_ns);
	return FORWARD;
}

/* Any packet under any policy. The rest of this file is shortcuts, which fall back on this. */
INLINE int police_any(context *ctx)
{
	struct work *work = element(&weir_work, 0);

	if (!work)
		return FORWARD;
	struct packet *p = &work->packet;

	if (likely(parse_usual(ctx, p)))
		measure_usual(ctx, p);
	else
		parse_any(ctx, p);
	work->decision = (struct decision){};
	if (config.drop_unparsed && p->flags & UNPARSED)
		work->decision.verdict = VERDICT_DROP;
	else if (likely(!(p->flags & NON_IP)))
		judge_any(work);
	report(p, &work->decision);
	return carry_out(ctx, p, &work->decision, work->now_ns);
}

GLOBAL int start_again(context *ctx)
{
	return police_any(ctx);
}

/* No return code of either hook. */
#define UNDECIDED (-2)

INLINE int police_usual(context *ctx, int rules)
{
	struct decision d = {};
	struct packet p;
	u64 now_ns = 0;

	if (unlikely(!parse_usual(ctx, &p) || !judge_short(ctx, rules, &p, &now_ns, &d)))
		return UNDECIDED;
	report(&p, &d);
	return carry_out(ctx, &p, &d, now_ns);
}

/* A function, since Linux 6.1 has no room for police_any's calls on top of its stack frame. */
GLOBAL int police_two(context *ctx)
{
	return police_usual(ctx, 2);
}

/* Parses once more, so that plain_rule need not keep the fields that it has no use for. */
GLOBAL int report_plain(context *ctx, u32 bytes, u32 verdict)
{
	struct packet p;

	if (parse_usual(ctx, &p)) {
		p.first_bytes = p.bytes = bytes;
		report(&p, &(struct decision){.verdict = verdict});
	}
	return 0;
}

/* The loader takes the first of these programs that can run the policy. */
SEC(SECTION) int plain_rule(context *ctx)
{
	struct decision d = {};
	struct packet p;
	u64 now_ns = 0;

	if (unlikely(!parse_usual(ctx, &p) || !judge_plain(ctx, &p, &now_ns, &d)))
		return start_again(ctx);
	if (unlikely(config.testing))
		report_plain(ctx, p.bytes, d.verdict);
	return carry_out(ctx, &p, &d, now_ns);
}

SEC(SECTION) int one_rule(context *ctx)
{
	int code = police_usual(ctx, 1);

	return likely(code != UNDECIDED) ? code : start_again(ctx);
}

SEC(SECTION) int two_rules(context *ctx)
{
	int code = police_two(ctx);

	return likely(code != UNDECIDED) ? code : police_any(ctx);
}

SEC(SECTION) int many_rules(context *ctx)
{
	return police_any(ctx);
}

char weir_license[] SEC("license") = "Dual MIT/GPL";

/* Never loaded. It puts these types into the object's BTF, where a test compares them with Go's. */
struct twins {
	struct slot slot;
	struct tail tail;
	struct ring ring;
	struct set set;
	struct limit limit;
	struct totals totals;
	struct rule_counters rule_counters;
	struct probe probe;
	struct range range;
	struct shape shape;
} twins SEC(".data.twins");
