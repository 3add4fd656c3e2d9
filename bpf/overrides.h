/* Finding a flow's override: one exact lookup for each shape of prefix, longest first. */
#pragma once

#include "slot.h"

#define MAX_SHAPES 256

INLINE void treat(struct visit *v, const struct treatment *treatment)
{
	v->kind = treatment->kind;
	v->limit_id = treatment->limit_id;
	if (treatment->group) {
		u64 offset = (u64)(treatment->group - 1) << rule_at(v->rule)->slot_shift;

		v->shared = true;
		v->page = offset / PAGE_BYTES;
		v->slot = offset % PAGE_BYTES;
		v->stamp = config.stamp;
	}
}

/* Leaves the visit as it is if no override fits. */
GLOBAL int choose_override(struct visit *v, u64 now_ns)
{
	if (!v)
		return 0;
	const struct rule *rule = rule_at(v->rule);
	u64 family = opaque(v->key_kind - 1) & 1;

	for (u32 i = 0; i < config.max_shapes && i < MAX_SHAPES && i < rule->shapes[family]; i++) {
		struct override_key key = {.shape = rule->first_shape[family] + i};
		const struct shape *shape = element(&weir_shapes, key.shape);

		if (!shape)
			break;
		for (int word = 0; word < 4; word++)
			key.words[word] = v->key[word] & shape->mask[word];
		key.words[4] = v->key[4];
		const struct override *override = bpf_map_lookup_elem(&weir_overrides, &key);

		if (!override)
			continue;
		if (now_ns < override->until_ns) {
			v->stamp = config.stamp | LOOK_AGAIN;
			treat(v, &override->temporary);
			break;
		}
		v->ended_at_ns = max(v->ended_at_ns, override->until_ns);
		if (override->lasting.kind != ABSENT) {
			treat(v, &override->lasting);
			break;
		}
	}
	return 0;
}
