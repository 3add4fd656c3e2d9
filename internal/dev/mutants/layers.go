package main

const (
	layers                  = "Covering|TimedGroup|Protect"
	searchInGo, searchInBPF = "internal/core/compile/search.go", "bpf/terms.h"
)

// inLayers are mistakes in covering blocks, the terms of groups, and protect.
var inLayers = []mutant{
	{"a cover lasts a nanosecond longer", searchInGo, edit{"s.NowNanos < f.Blocked", "s.NowNanos <= f.Blocked"}, layers},
	{"a cover lasts a nanosecond longer", searchInBPF, edit{"now_ns < s->blocked_until_ns", "now_ns <= s->blocked_until_ns"}, layers},
	{"a longer prefix hides a cover", searchInGo, edit{"f.IsNamed && s.Layers&CoveringBlocks == 0", "f.IsNamed"}, layers},
	{"a longer prefix hides a cover", searchInBPF, edit{" && !(s->layers & COVERING_BLOCKS)", ""}, layers},
	{"a group's terms last a nanosecond longer", searchInGo, edit{"if s.NowNanos < terms.Until", "if s.NowNanos <= terms.Until"}, layers},
	{"a group's terms last a nanosecond longer", searchInBPF, edit{"(now_ns < terms->until_ns) {", "(now_ns <= terms->until_ns) {"}, layers},
	{"a protected packet frees its flow", "internal/core/engine/terms.go", edit{"v.isSpared && !v.inAccount", "false"}, layers},
	{"a protected packet frees its flow", "bpf/work.h", edit{"v->is_spared && !v->in_account", "false"}, layers},
	{"a penalty follows a pardon at once", "internal/core/engine/penalty.go", edit{"Strikes = table.Immune", "Strikes = 0"}, layers},
	{"a penalty follows a pardon at once", "bpf/penalty.h", edit{"strikes = IMMUNE;", "strikes = 0;"}, layers},
	{"either address lifts a ban", "internal/core/engine/bans.go", edit{"shape.Field()", "policer.PerFlow"}, layers},
	{"either address lifts a ban", "bpf/bans.h", edit{"? PER_DST : PER_SRC", "? PER_DST : PER_SRC | PER_DST"}, layers},
}
