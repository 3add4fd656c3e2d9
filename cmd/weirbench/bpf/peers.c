/* The BPF programs that weir is measured against, and the wrapper that gives each many flows. */
#include <stdbool.h>

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/ip.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline

/* Tokens are kept as nanoseconds, which spares every peer a division. */
const volatile __u64 packet_ns, burst_ns;
const volatile __u32 line_mask;

struct bucket {
	__u64 tokens_ns, updated_ns;
};

struct locked_bucket {
	struct bpf_spin_lock lock;
	struct bucket bucket;
};

struct line {
	__u64 full_at_ns, padding[7];
};

#define MAP(map_type, value_type, entries, flags)                                                  \
	struct {                                                                                   \
		__uint(type, map_type);                                                            \
		__type(key, __u32);                                                                \
		__type(value, value_type);                                                         \
		__uint(max_entries, entries);                                                      \
		__uint(map_flags, flags);                                                          \
	}

MAP(BPF_MAP_TYPE_HASH, struct locked_bucket, 1, 0) buckets SEC(".maps");
MAP(BPF_MAP_TYPE_LRU_HASH, struct bucket, 1, 0) recent_buckets SEC(".maps");
/* Mappable, so that its values are aligned with cache lines. */
MAP(BPF_MAP_TYPE_ARRAY, struct line, 1, BPF_F_MMAPABLE) lines SEC(".maps");
/* Packets dropped, and packets passed. */
MAP(BPF_MAP_TYPE_PERCPU_ARRAY, __u64, 2, 0) verdicts SEC(".maps");
MAP(BPF_MAP_TYPE_PROG_ARRAY, __u32, 1, 0) wrapped SEC(".maps");

INLINE bool count(__u32 passes)
{
	__u64 *packets = bpf_map_lookup_elem(&verdicts, &passes);

	if (packets)
		++*packets;
	return passes;
}

INLINE bool take_token(struct bucket *b, __u64 now_ns)
{
	if (now_ns > b->updated_ns) {
		b->tokens_ns += now_ns - b->updated_ns;
		b->updated_ns = now_ns;
	}
	if (b->tokens_ns > burst_ns)
		b->tokens_ns = burst_ns;
	if (b->tokens_ns < packet_ns)
		return false;
	b->tokens_ns -= packet_ns;
	return true;
}

INLINE bool admit_all(__u32 source)
{
	return true;
}

/* No key and no lock: a bound on what a policer can cost, and not a correct one. */
INLINE bool admit_by_line(__u32 source, bool prefetch)
{
	__u32 index = bpf_ntohl(source) & line_mask;
	volatile struct line *line = bpf_map_lookup_elem(&lines, &index);

	if (!line)
		return true;
	if (prefetch)
		line->padding[0] = 0;
	else
		(void)line->full_at_ns;
	__u64 now_ns = bpf_ktime_get_ns(), full_at_ns = line->full_at_ns;

	full_at_ns = (full_at_ns > now_ns ? full_at_ns : now_ns) + packet_ns;
	if (full_at_ns - now_ns > burst_ns)
		return false;
	line->full_at_ns = full_at_ns;
	return true;
}

INLINE bool admit_one_line(__u32 source)
{
	return admit_by_line(source, false);
}

/* The same, with weir's way of overlapping the miss and the clock. */
INLINE bool admit_prefetched(__u32 source)
{
	return admit_by_line(source, true);
}

INLINE bool admit_textbook(__u32 source)
{
	struct locked_bucket *b = bpf_map_lookup_elem(&buckets, &source);
	__u64 now_ns = bpf_ktime_get_ns();

	if (!b) {
		struct locked_bucket first = {.bucket = {burst_ns - packet_ns, now_ns}};

		bpf_map_update_elem(&buckets, &source, &first, BPF_NOEXIST);
		return true;
	}
	bpf_spin_lock(&b->lock);
	bool passes = take_token(&b->bucket, now_ns);

	bpf_spin_unlock(&b->lock);
	return passes;
}

/* An LRU map cannot hold a lock. */
INLINE bool admit_lru(__u32 source)
{
	struct bucket *b = bpf_map_lookup_elem(&recent_buckets, &source);
	struct bucket first = {burst_ns - packet_ns, bpf_ktime_get_ns()};

	if (b)
		return take_token(b, first.updated_ns);
	bpf_map_update_elem(&recent_buckets, &source, &first, BPF_NOEXIST);
	return true;
}

INLINE const struct iphdr *ipv4_header(long data, long data_end)
{
	const struct ethhdr *ethernet = (void *)data;
	const struct iphdr *ip = (void *)(ethernet + 1);

	if ((void *)(ip + 1) > (void *)data_end || ethernet->h_proto != bpf_htons(ETH_P_IP))
		return NULL;
	return ip;
}

#define PEER(name, section, context, admit, forward, discard)                                      \
	SEC(section) int name(struct context *ctx)                                                 \
	{                                                                                          \
		const struct iphdr *ip = ipv4_header(ctx->data, ctx->data_end);                    \
                                                                                                   \
		return !ip || count(admit(ip->saddr)) ? forward : discard;                         \
	}

PEER(xdp_floor, "xdp.frags", xdp_md, admit_all, XDP_PASS, XDP_DROP)
PEER(xdp_one_line, "xdp.frags", xdp_md, admit_one_line, XDP_PASS, XDP_DROP)
PEER(xdp_prefetched, "xdp.frags", xdp_md, admit_prefetched, XDP_PASS, XDP_DROP)
PEER(xdp_textbook, "xdp.frags", xdp_md, admit_textbook, XDP_PASS, XDP_DROP)
PEER(xdp_lru, "xdp.frags", xdp_md, admit_lru, XDP_PASS, XDP_DROP)
PEER(tc_one_line, "tc", __sk_buff, admit_one_line, TC_ACT_UNSPEC, TC_ACT_SHOT)
PEER(tc_textbook, "tc", __sk_buff, admit_textbook, TC_ACT_UNSPEC, TC_ACT_SHOT)

/* Stands behind a policer, and counts what that let through. */
SEC("tc") int tc_sink(struct __sk_buff *skb)
{
	count(true);
	return TC_ACT_SHOT;
}

SEC("xdp.frags") int xdp_sink(struct xdp_md *ctx)
{
	count(true);
	return XDP_DROP;
}

const volatile __u32 relay_interface;

SEC("xdp.frags") int xdp_relay(struct xdp_md *ctx)
{
	return bpf_redirect(relay_interface, 0);
}

const volatile __u32 htb_classes;

/* HTB takes a priority that names one of its classes as it is, and then runs no filter. */
SEC("tc") int tc_choose_class(struct __sk_buff *skb)
{
	const struct iphdr *ip = ipv4_header(skb->data, skb->data_end);

	if (ip)
		skb->priority = 1 << 16 | (1 + bpf_ntohl(ip->saddr) % htb_classes);
	return TC_ACT_UNSPEC;
}

/* Lies in the packet, which a test run keeps from one repetition to the next. */
struct generator {
	__u64 state;
	__u32 mask, in_order;
};

const volatile __u32 source_offset, generator_offset;
/* For skewed traffic, how many bits of the source vary. Otherwise 0. */
const volatile __u32 skew_octaves;

/*
 * Turns an even draw into one by Zipf's law, with no table and no branch: if x is even, 2^x has a
 * density of 1/rank. A parabola gives the power within an octave to 0.3%.
 */
INLINE __u32 skew(__u32 even)
{
	const __u64 one = 1ULL << 32, square_share = 0.3435 * (1ULL << 32);
	__u64 x = (__u64)even * skew_octaves, octave = x / one, fraction = x % one;
	__u64 power = one + fraction * (one - square_share + square_share * fraction / one) / one;
	__u32 rank = power >> (32 - octave);

	/* An odd factor scatters the ranks, so that the busy sources are not neighbours. */
	return rank * 0x9e3779b1;
}

/* Draws the masked bits of the source address anew, and hands the packet on. */
SEC("xdp.frags") int wrapper(struct xdp_md *ctx)
{
	void *data = (void *)(long)ctx->data;
	struct generator *g = data + generator_offset;
	__u32 *source = data + source_offset;

	if ((void *)(g + 1) > (void *)(long)ctx->data_end)
		return XDP_ABORTED;
	__u32 address = bpf_ntohl(*source);

	g->state = g->state * 6364136223846793005 + 1442695040888963407;
	__u32 drawn = g->state >> 32;

	if (skew_octaves)
		drawn = skew(drawn);
	if (g->in_order)
		drawn = (address | ~g->mask) + 1;
	*source = bpf_htonl((address & ~g->mask) | (drawn & g->mask));
	bpf_tail_call(ctx, &wrapped, 0);
	return XDP_ABORTED;
}

char peers_license[] SEC("license") = "Dual MIT/GPL";
