/* From the rules' answers to one decision, and the marks that it makes in the packet. */
#pragma once

#include "headers.h"
#include "slot.h"

#define ECN_BITS  0x03
#define DSCP_BITS 0xfc

/* The answer for a packet that neither conforms nor can wait. */
INLINE enum answer excess_answer(const struct rule *rule, const struct packet *p)
{
	if (does(rule, ACTION_COUNT))
		return ANSWER_COUNT;
	if (does(rule, ACTION_DSCP) || does(rule, ACTION_MARK) ||
	    (does(rule, ACTION_ECN) && p->tos & ECN_BITS))
		return ANSWER_MARK;
	return ANSWER_DROP;
}

INLINE void raise_verdict(struct decision *d, const struct visit *v, enum verdict verdict)
{
	if (verdict > d->verdict) {
		d->verdict = verdict;
		d->rule = v->rule;
	}
}

/* Rules come in their order, so the later mark wins. */
INLINE void note(const struct rule *rule, const struct visit *v, struct decision *d)
{
	if (v->answer == ANSWER_DROP) {
		raise_verdict(d, v, VERDICT_DROP);
	} else if (does(rule, ACTION_DELAY) && v->answer == ANSWER_WAIT) {
		raise_verdict(d, v, VERDICT_DELAY);
	} else if (does(rule, ACTION_DSCP) && v->answer == ANSWER_MARK) {
		raise_verdict(d, v, VERDICT_MARK);
		d->tos = (d->tos & ECN_BITS) | rule->dscp << 2;
		d->tos_mask |= DSCP_BITS;
	} else if (does(rule, ACTION_ECN) && v->answer == ANSWER_MARK) {
		raise_verdict(d, v, VERDICT_MARK);
		d->tos |= ECN_BITS;
		d->tos_mask |= ECN_BITS;
	} else if (does(rule, ACTION_MARK) && v->answer == ANSWER_MARK) {
		raise_verdict(d, v, VERDICT_MARK);
		d->mark = (d->mark & ~rule->mark_mask) | rule->mark;
		d->mark_mask |= rule->mark_mask;
	}
}

GLOBAL int set_tos(context *ctx, const struct packet *p, u32 tos, u32 mask)
{
	u8 header[12] __attribute__((aligned(8)));
	u16 *words = (u16 *)header;

	if (!p || !(p->flags & HAS_IP))
		return 0;
	tos = (p->tos & ~mask) | tos;
	if (tos == p->tos || load_bytes(ctx, p->ip_offset, header, sizeof(header)))
		return 0;
	if (p->family == IPV6) {
		words[0] = bpf_htons((be16(header) & 0xf00f) | tos << 4);
	} else {
		/* The checksum is updated as in equation 3 of RFC 1624. */
		u32 sum = (u16)~be16(header + 10) + (u16)~p->tos + tos;

		sum = (sum & 0xffff) + (sum >> 16);
		header[1] = tos;
		words[5] = bpf_htons((u16) ~(sum + (sum >> 16)));
	}
	store_bytes(ctx, p->ip_offset, header, sizeof(header));
	return 0;
}
