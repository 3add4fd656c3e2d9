package main

import "slices"

// An edit replaces text that stands once in its file.
type edit struct{ from, to string }

// A mutant is one small mistake in one file.
type mutant struct {
	name, path string
	edit
	// tests selects those of the conformance suite that should notice. The default is the quick ones.
	tests string
}

// A fault is a mistake in an algorithm, spelled for Go and for C. Both keep it in a file of one name.
type fault struct {
	name, file string
	inGo, inC  edit
}

func allMutants() (all []mutant) {
	for _, f := range faults {
		all = append(all,
			mutant{f.name, "internal/core/meter/" + f.file + ".go", f.inGo, ""},
			mutant{f.name, "bpf/meter/" + f.file + ".h", f.inC, ""})
	}
	return slices.Concat(all, inTables, inTotals, inGuards, inDebt, inHistory, inLayers, inSnapshots, inConnections)
}

var faults = []fault{
	{
		"the last token is refused", "token_bucket",
		edit{"!depth.Less(needed)", "needed.Less(depth)"},
		edit{"!span_less(depth, needed)", "span_less(needed, depth)"},
	},
	{
		"a wait of just max-delay is refused", "token_bucket",
		edit{"waitNanos <= m.Rule", "waitNanos < m.Rule"},
		edit{"*wait_ns <= m->rule", "*wait_ns < m->rule"},
	},
	{
		"an empty start is a nanosecond late", "bucket",
		edit{"m.Rule.BornNanos+", "m.Rule.BornNanos+1+"},
		edit{"m->rule->born_ns +", "m->rule->born_ns + 1 +"},
	},
	{
		"a packet that just fits overflows", "leaky_bucket",
		edit{"m.longestBacklog().Less(m.Limit.Add(level, m.Limit.TimeFor(units)))", "!m.Limit.Add(level, m.Limit.TimeFor(units)).Less(m.longestBacklog())"},
		edit{"span_less(longest_backlog(m), span_add(m->limit, level, time_for(m->limit, units)))", "!span_less(span_add(m->limit, level, time_for(m->limit, units)), longest_backlog(m))"},
	},
	{
		"a queue's wait is rounded down", "leaky_bucket",
		edit{"level.Ceil()", "level.Nanos"},
		edit{"span_ceil(level)", "level.ns"},
	},
	{
		"a window closes a nanosecond early", "fixed_window",
		edit{"= w.StartNanos + ", "= w.StartNanos - 1 + "},
		edit{"w.start_ns + windows_to_pay", "w.start_ns - 1 + windows_to_pay"},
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
		edit{"elapsedNanos * uint64(m.Rule.Slots)", "min(elapsedNanos+1, m.Rule.WindowNanos-1) * uint64(m.Rule.Slots)"},
		edit{"elapsed_ns * m->rule->slots", "min(elapsed_ns + 1, m->rule->window_ns - 1) * m->rule->slots"},
	},
	{
		"the last slot's end is rounded down", "slotted_window",
		edit{"+slots-1)/slots", ")/slots"},
		edit{" + slots - 1) / slots", ") / slots"},
	},
	{
		"a change of rate loses a part of a token", "bucket",
		edit{"TimeForPart(used, part,", "TimeForPart(used+min(part, 1), 0,"},
		edit{"part = divide(multiply(part, m->limit->ns)", "part = divide(multiply(part ? old->limit->ns : 0, m->limit->ns)"},
	},
	{
		"a change of limit refunds a window", "fixed_window",
		edit{"w.Excused = w.Current", "w.Current = min(w.Current, m.Limit.Allowance)"},
		edit{"w.excused = w.current", "w.current = min(w.current, m->limit->allowance)"},
	},
}

const races, floods = "Race", "Flood|Fades|Table"

// inTables are mistakes in finding terms, in locking, in taking an entry and in eviction.
// Only the kernel program has locks for its entries.
var inTables = []mutant{
	{"until lasts a nanosecond longer", "internal/core/compile/search.go", edit{"isTimed := s.NowNanos <", "isTimed := s.NowNanos <="}, ""},
	{"until lasts a nanosecond longer", "bpf/terms.h", edit{"now_ns >= end_ns", "now_ns > end_ns"}, ""},
	{"a remembered limit never ends", "bpf/table/take.h", edit{"now_ns < limit->until_ns", "now_ns <= ~0ULL >> 1"}, ""},
	{"a member never leaves its group", "bpf/terms.h", edit{"|| t->work->now_ns >= until_in(member)", "|| false"}, "LeavesItsGroup"},
	{"a prefix's flows are taken for strangers", "internal/core/compile/overrides.go", edit{"rule.StemMasks[family] &= mask[0]", "_ = mask"}, "Oracle|Table"},

	{"a lock keeps nobody out", "bpf/table/lock.h", edit{"return __sync_val_compare_and_swap(word, unlocked, unlocked | LOCKED) == unlocked;", "return *word |= LOCKED;"}, races},
	{"nobody waits for a lock", "bpf/table/lock.h", edit{"|| wait_for_lock(v, word)", "|| true"}, races},
	{"the answer under the lock is ignored", "bpf/visit.h", edit{"give_answer(t, answer);\n\tif (answer == ANSWER_WAIT)", "if (answer == ANSWER_WAIT)"}, races},
	{"a dropped packet is charged to other rules", "bpf/visit.h", edit{"t->work->decision.verdict != VERDICT_DROP", "true"}, races},
	{"a racing flow gets two entries", "bpf/table/take.h", edit{"if (ways_tagged(set, v->tag))", "if (false)"}, races},
	{"a new entry keeps its victim's record", "bpf/table/take.h", edit{"first_credit(set);\n\tentry->clean_at_ns = 0;", "first_credit(set);"}, floods},

	{"a newcomer never outweighs its victim", "internal/core/table/evict.go", edit{"e.Raise = 1", "e.Raise = 0"}, floods},
	{"a newcomer inherits nothing", "bpf/table/evict.h", edit{"set->least += s.lead;", ""}, floods},
	{"single packets wear a slow flow down", "internal/core/table/evict.go", edit{"enoughSpare = 20", "enoughSpare = 32"}, floods},
	{"single packets wear a slow flow down", "bpf/table/evict.h", edit{"s.ties < ENOUGH_SPARE", "true"}, floods},
	{"old weight never fades", "internal/core/table/evict.go", edit{"ageingShift = 6", "ageingShift = 24"}, floods},
	{"old weight never fades", "bpf/table/evict.h", edit{"\tage_set(v, page, now_ns);", ""}, floods},
	{"a clean flow is not the first to go", "bpf/table/evict.h", edit{"if (s.clean_at_ns <= now_ns)", "if (false)"}, "Forgetting|Table"},
}
