/*
 * A lock is a 16-bit version that is odd while held. Readers take no lock: they compare the
 * version before and after. bpf_spin_lock would not do, as an array that is mapped into a process
 * cannot hold one, and a packet under several rules holds several locks.
 */
#pragma once

#include "maps.h"

/* The most that bpf_loop allows: tens of milliseconds, where a holder needs nanoseconds. */
#define MAX_SPINS (1 << 23)

/* Orders loads, and stores, among themselves. x86 does that by itself. */
INLINE void fence(void)
{
	asm volatile("" ::: "memory");
	if (config.weakly_ordered) {
		u32 word = 0;

		/* Only an atomic operation that returns a value is a barrier. */
		__sync_val_compare_and_swap(&word, 0, 0);
	}
}

/* The version is the low half of a word, since BPF has no narrower atomic operation. */
INLINE bool try_lock(u32 *word)
{
	u32 seen = READ_ONCE(*word);

	return !(seen & 1) && __sync_val_compare_and_swap(word, seen, seen + 1) == seen;
}

INLINE void unlock(u32 *word)
{
	u16 *version = (u16 *)word;

	fence();
	WRITE_ONCE(*version, *version + 1);
}

struct spin {
	u32 *word;
	u64 taken;
};

static long spin_once(u64 round, struct spin *spin)
{
	spin->taken = try_lock(spin->word);
	return spin->taken;
}

GLOBAL int wait_for_lock(u32 *word)
{
	struct spin spin = {.word = word};

	if (word)
		bpf_loop(MAX_SPINS, spin_once, &spin, 0);
	return spin.taken;
}

/* Fails only if the holder's CPU has stopped. The packet is then dropped, never let through. */
INLINE bool lock(u32 *word)
{
	return try_lock(word) || wait_for_lock(word);
}
