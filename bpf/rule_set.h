/* Sets of rules. Only the words that the policy's rules reach mean anything. */
#pragma once

#include "arithmetic.h"

#define FOR_EACH_WORD(i)                                                                           \
	_Pragma("unroll") for (u32 i = 0; i < RULE_WORDS; i++) if (64 * i < config.rule_count)

INLINE bool has_rule(const struct rule_set *s, u32 index)
{
	return s->words[index / 64 % RULE_WORDS] & 1ULL << index % 64;
}

INLINE void add_rule(struct rule_set *s, u32 index)
{
	s->words[opaque(index / 64) % RULE_WORDS] |= 1ULL << index % 64;
}

INLINE bool overlap(const struct rule_set *a, const struct rule_set *b)
{
	u64 both = 0;

	FOR_EACH_WORD (i)
		both |= a->words[i] & b->words[i];
	return both;
}

INLINE bool has_any(const struct rule_set *s)
{
	return overlap(s, s);
}

/* Removes the first rule of a set that has any. It takes no branch, which spares the verifier. */
INLINE u32 pop(struct rule_set *s)
{
	u64 first = 0, all_empty = 1;

	FOR_EACH_WORD (i) {
		all_empty &= 1 - one_if(s->words[i]);
		first += all_empty;
	}
	first = opaque(first) % RULE_WORDS;
	u64 word = s->words[first];

	s->words[first] = word & (word - 1);
	return opaque(64 * first + lowest_bit(word)) % MAX_RULES;
}
