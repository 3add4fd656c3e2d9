/* From a packet to the rules that see it. internal/core/classify builds the tables. */
#pragma once

#include "maps.h"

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

INLINE void keep(u64 *rules, u32 set, int words)
{
	const struct rule_set *other = element(&weir_sets, set);

	for (int i = 0; other && i < words; i++)
		rules[i] &= other->words[i];
}

INLINE void keep_by_value(u64 *rules, enum field field, u32 value, int words)
{
	const struct classifier *c = &config.classifier;
	const u64 *set = c->fields & 1 << field
				 ? element(&weir_classes, c->spans[field][0].first + value)
				 : NULL;

	if (set)
		keep(rules, *set, words);
}

/* Returns the set of the last range that starts at or before the address. */
GLOBAL int search_ranges(u32 first, u32 count, u64 high, u64 low)
{
	const struct range *range;

	for (u32 step = 0; step < config.classifier.search_steps && count > 1; step++) {
		u32 half = count / 2;

		range = element(&weir_ranges, first + half);
		if (!range)
			break;
		if (high > range->first[0] || (high == range->first[0] && low >= range->first[1]))
			first += half;
		count -= half;
	}
	range = element(&weir_ranges, first);
	return range ? range->set : 0;
}

INLINE void keep_by_address(u64 *rules, enum field field, const struct range_span *span,
			    const u64 *address, int words)
{
	if (config.classifier.fields & 1 << field)
		keep(rules, search_ranges(span->first, span->count, address[0], address[1]), words);
}

/* Finds the rules that match, up to the first exempt one, in so many words of the set. */
INLINE void classify(u64 *rules, const struct packet *p, int words)
{
	const struct classifier *c = &config.classifier;

	for (int i = 0; i < words; i++)
		rules[i] = c->by_flags[p->flags % UNPARSED].words[i];
	if (c->fields) {
		keep_by_value(rules, FIELD_PROTO, p->proto, words);
		keep_by_value(rules, FIELD_DSCP, (p->tos >> 2), words);
		keep_by_value(rules, FIELD_VLAN, p->vlan, words);
		keep_by_value(rules, FIELD_DST_PORT, p->dst_port, words);
		keep_by_value(rules, FIELD_SRC_PORT, p->src_port, words);
		keep_by_address(rules, FIELD_SRC, &c->spans[FIELD_SRC][p->family & 1], p->src,
				words);
		keep_by_address(rules, FIELD_DST, &c->spans[FIELD_DST][p->family & 1], p->dst,
				words);
	}
	if (!config.has_exempt)
		return;
	u64 seen = ~0ULL;

	for (int i = 0; i < words; i++) {
		u64 exempt = rules[i] & c->exempt.words[i];

		rules[i] &= seen & (exempt ^ (exempt - 1));
		if (exempt)
			seen = 0;
	}
}
