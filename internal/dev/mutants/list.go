package main

// A side is one of the two implementations.
type side struct{ folder, extension string }

var (
	inGo = side{"internal/core/meter", ".go"}
	inC  = side{"bpf", ".h"}
)

// An edit replaces text that stands once in its file.
type edit struct{ from, to string }

// A fault is one small mistake, spelled for each side. Both keep a job in files of one name.
type fault struct {
	name, file string
	inGo, inC  edit
}

var faults = []fault{
	{
		"the last token is refused", "token_bucket",
		edit{"!depth.Less(needed)", "needed.Less(depth)"},
		edit{"!span_less(depth, needed)", "span_less(needed, depth)"},
	},
	{
		"a wait of just max-delay is refused", "token_bucket",
		edit{"waitNanos <= m.rule", "waitNanos < m.rule"},
		edit{"*wait_ns <= m->rule", "*wait_ns < m->rule"},
	},
	{
		"an empty start is a nanosecond late", "bucket",
		edit{"m.rule.BornNanos+", "m.rule.BornNanos+1+"},
		edit{"m->rule->born_ns +", "m->rule->born_ns + 1 +"},
	},
	{
		"a packet that just fits overflows", "leaky_bucket",
		edit{"m.limit.Depth.Less(m.limit.Add(level, m.limit.TimeFor(units)))", "!m.limit.Add(level, m.limit.TimeFor(units)).Less(m.limit.Depth)"},
		edit{"span_less(m->limit->depth, span_add(m->limit, level, time_for(m->limit, units)))", "!span_less(span_add(m->limit, level, time_for(m->limit, units)), m->limit->depth)"},
	},
	{
		"a queue's wait is rounded down", "leaky_bucket",
		edit{"level.Ceil()", "level.Nanos"},
		edit{"span_ceil(level)", "level.ns"},
	},
	{
		"a window closes a nanosecond early", "fixed_window",
		edit{"= w.StartNanos + ", "= w.StartNanos - 1 + "},
		edit{"= w.start_ns + ", "= w.start_ns - 1 + "},
	},
	{
		"a tie is refused", "weighted_window",
		edit{"weightLow <= roomLow", "weightLow < roomLow"},
		edit{"weight.low <= most.low", "weight.low < most.low"},
	},
	{
		"the product is cut to 64 bits", "weighted_window",
		edit{"weightHigh < roomHigh || weightHigh == roomHigh &&", "weightHigh|roomHigh|1 != 0 &&"},
		edit{"weight.high < most.high || (weight.high == most.high &&", "("},
	},
	{
		"a slot opens a nanosecond early", "slotted_window",
		edit{"elapsedNanos * uint64(m.rule.Slots)", "min(elapsedNanos+1, m.rule.WindowNanos-1) * uint64(m.rule.Slots)"},
		edit{"elapsed_ns * m->rule->slots", "min(elapsed_ns + 1, m->rule->window_ns - 1) * m->rule->slots"},
	},
	{
		"the last slot's end is rounded down", "slotted_window",
		edit{"+slots-1)/slots", ")/slots"},
		edit{" + slots - 1) / slots", ") / slots"},
	},
	{
		"until lasts a nanosecond longer", "overrides",
		edit{"e.nowNanos < override.UntilNanos", "e.nowNanos <= override.UntilNanos"},
		edit{"now_ns < override->until_ns", "now_ns <= override->until_ns"},
	},
}
