/*
 * protect: addresses that no ban, blocking override or penalty touches. They are looked up only
 * when one of those would strike. internal/core/classify/protect.go is the twin of this file.
 */
#pragma once

#include "classify.h"

/* IPv4 fills the top bits of an address, so one search does for both families. */
INLINE bool is_protected(const struct packet *p, const u64 *address)
{
	if (!config.has_protect)
		return false;
	const struct range_span *span = &config.protected[opaque(p->family) & 1];
	const struct range *range = element(
		&weir_ranges, search_ipv6(span->first, span->count, address[0], address[1]));

	return range && range->set;
}

GLOBAL int names_protected(const struct packet *p, u32 fields)
{
	if (!p || !(p->flags & HAS_IP))
		return false;
	return (fields & PER_SRC && is_protected(p, p->src)) ||
	       (fields & PER_DST && is_protected(p, p->dst));
}

/* Whether an address of the packet by which the rule names its flow is protected. */
INLINE bool is_protected_flow(const struct rule *rule, const struct packet *p)
{
	return config.has_protect && names_protected(p, rule->key.fields);
}
