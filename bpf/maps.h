/* The program's data. The loader sizes and fills each map, and replaces those that it keeps. */
#pragma once

#include "types.h"

/*
 * Frozen before the program loads, so the verifier knows its values and removes the code that a
 * policy does not use. It is not const, or the compiler would take it for zeros.
 */
struct config config SEC(".rodata");

#define ARRAY(map_type, value_type, entries, flags)                                                \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__uint(key_size, sizeof(u32));                                                     \
		__uint(value_size, sizeof(value_type));                                            \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	}
#define MAPPED_ARRAY(value_type) ARRAY(BPF_MAP_TYPE_ARRAY, value_type, 1, BPF_F_MMAPABLE)
#define TABLE			 ARRAY(BPF_MAP_TYPE_ARRAY, struct page, 1, BPF_F_MMAPABLE | BPF_F_INNER_MAP)

/* Filled and frozen before the program loads. */
MAPPED_ARRAY(struct rule_set) weir_sets SEC(".maps");
MAPPED_ARRAY(u64) weir_classes SEC(".maps");
MAPPED_ARRAY(struct range) weir_ranges SEC(".maps");
MAPPED_ARRAY(struct shape) weir_shapes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__type(key, struct override_key);
	__type(value, struct override);
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_RDONLY_PROG);
} weir_overrides SEC(".maps");

/* Shared with the programs before and after, since slots refer to limits by id. */
MAPPED_ARRAY(struct limit) weir_limits SEC(".maps");
/* When this program took over. */
MAPPED_ARRAY(u64) weir_changed_at SEC(".maps");
MAPPED_ARRAY(struct probe) weir_probe SEC(".maps");

ARRAY(BPF_MAP_TYPE_PERCPU_ARRAY, struct totals, 1, 0) weir_totals SEC(".maps");
ARRAY(BPF_MAP_TYPE_PERCPU_ARRAY, struct rule_counters, 2 * MAX_RULES, 0) weir_counters SEC(".maps");

/*
 * Each rule has two tables: keyed flows, and shared allowances. The program names those of two
 * rules, and the kernel inlines their lookups unless they were made to be inner maps. The rest are
 * inner maps, as a program may name only 64.
 */
MAPPED_ARRAY(struct page) weir_keyed0 SEC(".maps");
MAPPED_ARRAY(struct page) weir_shared0 SEC(".maps");
MAPPED_ARRAY(struct page) weir_keyed1 SEC(".maps");
MAPPED_ARRAY(struct page) weir_shared1 SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(key_size, sizeof(u32));
	__uint(max_entries, 2 * MAX_RULES);
	__array(values, TABLE);
} weir_tables SEC(".maps");

INLINE void *element(void *map, u32 index)
{
	return bpf_map_lookup_elem(map, &index);
}

/* A rule's index is a constant exactly where the code is unrolled for a short policy. */
INLINE struct page *page_of(u32 rule, bool shared, u32 page)
{
	if (__builtin_constant_p(rule) ? rule == 0 : rule == config.named_rules[0])
		return shared ? element(&weir_shared0, page) : element(&weir_keyed0, page);
	if (__builtin_constant_p(rule) ? rule == 1 : rule == config.named_rules[1])
		return shared ? element(&weir_shared1, page) : element(&weir_keyed1, page);
	void *table = element(&weir_tables, 2 * rule + shared);

	return table ? element(table, page) : NULL;
}

INLINE const struct rule *rule_at(u32 index)
{
	return &config.rules[index % MAX_RULES];
}

/* Asking the policy first lets the verifier drop the code even where the rule is a variable. */
INLINE bool uses(const struct rule *rule, enum algorithm algorithm)
{
	return (__builtin_constant_p(rule->algorithm) || config.algorithms & 1 << algorithm) &&
	       rule->algorithm == algorithm;
}

INLINE bool does(const struct rule *rule, enum action action)
{
	return config.actions & 1 << action && rule->action == action;
}

/* Hides a value from the compiler, which would else drop a bound that the verifier needs. */
INLINE u64 opaque(u64 value)
{
	asm("" : "+r"(value));
	return value;
}
