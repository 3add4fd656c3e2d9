/* The name of the interface that a packet is on, for rules that are per interface. */
#pragma once

#include "probe.h"

/* By index. The loader lists an interface before it attaches the program there. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(key_size, sizeof(u32));
	__uint(value_size, sizeof(u64[2]));
	__uint(max_entries, 1);
	__uint(map_flags, BPF_F_RDONLY_PROG);
} weir_roster SEC(".maps");

INLINE void name_interface(context *ctx, struct packet *p)
{
	if (!config.has_interfaces)
		return;
	const struct probe *probe = test_probe();
	const u64 *name = probe ? probe->interface : element(&weir_roster, interface_index(ctx));

	if (unlikely(!name)) {
		/* It has just been detached, or was moved to another namespace. */
		p->interface[0] = '0';
		p->interface[1] = 0;
		return;
	}
	p->interface[0] = name[0];
	p->interface[1] = name[1];
}
