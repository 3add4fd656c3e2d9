package main

const connections = "Connection"

// inConnections are mistakes that would take a light connection's packets, or spare a heavy one's.
var inConnections = []mutant{
	{"counts are never halved", "internal/core/connections/connections.go", edit{"all.Packets++", ""}, connections},
	{"counts are never halved", "bpf/connections.h", edit{"all->packets++;", ""}, connections},
	{"a call counts as TCP does", "internal/core/connections/connections.go", edit{"weight -= 15 *", "weight -= 0 *"}, connections},
	{"a call counts as TCP does", "bpf/connections.h", edit{"weight -= 15 *", "weight -= 0 *"}, connections},
	{"a packet at its limit is marked", "internal/core/connections/connections.go", edit{"case have >= need", "case have > need"}, connections},
	{"a packet at its limit is marked", "bpf/connections.h", edit{"if (have >= need)", "if (have > need)"}, connections},
}
