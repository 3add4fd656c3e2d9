package main

// inDebt are mistakes in the further burst that ecn marks.
var inDebt = []mutant{
	{"a window's debt is a unit short", "internal/core/meter/meter.go", edit{"2 * m.Limit.Allowance", "2*m.Limit.Allowance - 1"}, "ECN"},
	{
		"a window's debt is a unit short", "bpf/meter/state.h",
		edit{"allowance << m->may_owe;", "allowance * (1 + m->may_owe) - m->may_owe;"}, "ECN",
	},
	{"a bucket's debt is one unit", "internal/core/meter/bucket.go", edit{"Depth, m.Limit.Depth)", "Depth, m.Limit.Unit)"}, "ECN"},
	{"a bucket's debt is one unit", "bpf/meter/bucket.h", edit{"depth, m->limit->depth)", "depth, m->limit->unit)"}, "ECN"},
	{"a share has no debt", "internal/core/share/credit.go", edit{"credit+q.share.greatestCredit", "credit"}, "ECN"},
	{"a share has no debt", "bpf/share/credit.h", edit{"credit + share->greatest_credit", "credit"}, "ECN"},
	{"a change forgives debt", "internal/core/meter/bucket.go", edit{"debt = burst", "debt = 0"}, "ECN"},
	{"a change forgives debt", "bpf/meter/bucket.h", edit{"ACTION_ECN) ? burst : 0", "ACTION_ECN) ? 0 : 0"}, "ECN"},
	{"unmarkable TCP begins a debt", "internal/core/engine/visit.go", edit{"v.Ask(nowNanos, 0)", "v.Ask(nowNanos, 1)"}, "ECN"},
	{"unmarkable TCP begins a debt", "bpf/visit.h", edit{"ask(&m, now_ns, 0,", "ask(&m, now_ns, 1,"}, "ECN"},
	{"a total goes into debt", "internal/core/share/credit.go", edit{" && !q.isFull && q.fullness <= compile.Full*3/4", ""}, "ECN"},
	{
		"a marked packet costs a total nothing", "bpf/visit.h",
		edit{"answer <= ANSWER_ECN && !pay(t)", "answer < ANSWER_ECN && !pay(t)"}, "ECN",
	},
}
