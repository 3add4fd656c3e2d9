/*
 * A packet's way, for either hook. Before including this, a hook defines its context type,
 * its SECTION, the return code FORWARD, and:
 *
 *   load_bytes, store_bytes   copy from and to the packet
 *   describe                  fill in what the context knows of the frame
 *   split_aggregate           count a GSO or GRO aggregate as its segments
 *   schedule                  apply the decision's firewall mark and delay
 *   discard                   choose the return code that drops the packet
 */
#pragma once

#include "judge_long.h"

INLINE void read_packet(context *ctx, const struct probe *probe, struct packet *p)
{
	struct frame f = {};

	describe(ctx, &f);
	if (config.testing)
		f.captured = f.end;
	if (probe && probe->report) {
		f.end = probe->length;
		f.captured = probe->captured;
	}
	parse(ctx, p, &f);
	if (probe)
		split_at(p, &f, probe->mtu);
	else
		split_aggregate(ctx, p, &f);
}

INLINE int police(context *ctx, int most_rules)
{
	struct probe *probe = config.testing ? element(&weir_probe, 0) : NULL;
	struct decision d = {};
	struct packet p;
	u64 now_ns = 0;

	read_packet(ctx, probe, &p);
	if (config.drop_unparsed && p.flags & UNPARSED)
		d.verdict = VERDICT_DROP;
	else if (likely(!(p.flags & NON_IP)))
		now_ns = most_rules <= 2 ? judge_short(most_rules, &p, probe, &d)
					 : judge_long(&p, probe, &d);
	count_packet(&p, d.verdict);
	if (probe && probe->report) {
		probe->packet = p;
		probe->decision = d;
	}

	if (config.monitor)
		return FORWARD;
	if (d.verdict == VERDICT_DROP)
		return discard(ctx, &p);
	if (config.actions & (1 << ACTION_DSCP | 1 << ACTION_ECN) && d.tos_mask)
		set_tos(ctx, &p, d.tos, d.tos_mask);
	schedule(ctx, &d, now_ns);
	return FORWARD;
}

#define PROGRAM(name, most_rules)                                                                  \
	SEC(SECTION) int name(context *ctx)                                                        \
	{                                                                                          \
		return police(ctx, most_rules);                                                    \
	}

/* The loader takes the first that has room for the policy. */
PROGRAM(one_rule, 1)
PROGRAM(two_rules, 2)
PROGRAM(many_rules, MAX_RULES)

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
