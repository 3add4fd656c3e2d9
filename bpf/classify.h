/* From a packet to the rules that see it. internal/core/classify builds the tables. */
#pragma once

#include "rule_set.h"

/* In the order of Matches in internal/keys. */
enum field {
	FIELD_SRC,
	FIELD_DST,
	FIELD_PROTO,
	FIELD_SRC_PORT,
	FIELD_DST_PORT,
	FIELD_VLAN,
	FIELD_DSCP,
};

INLINE void keep(struct rule_set *rules, u64 set)
{
	if (config.rule_count <= 64) {
		rules->words[0] &= set;
		return;
	}
	const struct rule_set *other = element(&weir_sets, set);

	if (other)
		FOR_EACH_WORD (i)
			rules->words[i] &= other->words[i];
}

INLINE bool is_asked(enum field field)
{
	return config.classifier.fields & 1 << field;
}

INLINE void keep_by_value(struct rule_set *rules, enum field field, u32 value)
{
	const u64 *set = is_asked(field) ? element(&weir_classes,
						   config.classifier.spans[field][0].first + value)
					 : NULL;

	if (set)
		keep(rules, *set);
}

/* These two return the last range that starts at or before the address. */
GLOBAL int search_ipv6(u32 first, u32 count, u64 high, u64 low)
{
	for (u32 step = 0; step < config.classifier.search_steps && count > 1; step++) {
		u32 half = count / 2;
		const struct range *range = element(&weir_ranges, first + half);

		if (!range)
			break;
		if (high > range->first[0] || (high == range->first[0] && low >= range->first[1]))
			first += half;
		count -= half;
	}
	return first;
}

/* An IPv4 address is short enough to compare by subtraction, so no branch can be mispredicted. */
INLINE u32 search_ipv4(u32 first, u32 count, u64 address)
{
	while (count > 1) {
		u32 half = count / 2;
		const struct range *range = element(&weir_ranges, first + half);

		if (unlikely(!range))
			return 0;
		first += half & ((opaque((address >> 1) - (range->first[0] >> 1)) >> 63) - 1);
		count -= half;
	}
	return first;
}

INLINE void keep_by_address(struct rule_set *rules, enum field field, u8 family, const u64 *address)
{
	const struct range_span *spans = config.classifier.spans[field];

	if (!is_asked(field))
		return;
	u32 index =
		likely(family == IPV4)
			? search_ipv4(spans[IPV4].first, spans[IPV4].count, address[0])
			: search_ipv6(spans[IPV6].first, spans[IPV6].count, address[0], address[1]);
	const struct range *range = element(&weir_ranges, index);

	if (range)
		keep(rules, range->set);
}

/* Finds the rules that match, up to the first exempt one. */
INLINE void classify(struct rule_set *rules, const struct packet *p)
{
	const struct classifier *c = &config.classifier;

	/* Forgetting what the parser knew lets the verifier join its ways here. */
	asm volatile("" ::: "memory");
	FOR_EACH_WORD (i)
		rules->words[i] = c->by_flags[p->flags % UNPARSED].words[i];
	keep_by_value(rules, FIELD_PROTO, p->proto);
	keep_by_value(rules, FIELD_DSCP, p->tos >> 2);
	keep_by_value(rules, FIELD_VLAN, p->vlan);
	keep_by_value(rules, FIELD_DST_PORT, p->dst_port);
	keep_by_value(rules, FIELD_SRC_PORT, p->src_port);
	keep_by_address(rules, FIELD_SRC, p->family, p->src);
	keep_by_address(rules, FIELD_DST, p->family, p->dst);
	if (!config.has_exempt)
		return;
	u64 seen = ~0ULL;

	FOR_EACH_WORD (i) {
		u64 exempt = rules->words[i] & c->exempt.words[i];

		rules->words[i] &= seen & (exempt ^ (exempt - 1));
		seen &= one_if(exempt) - 1;
	}
}
