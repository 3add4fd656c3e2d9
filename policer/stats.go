package policer

// A Count is an amount of traffic.
type Count struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Stats holds an engine's counters. Total is the sum of Passed, Marked, Delayed and
// Dropped; NonIP and Unparsed are parts of it.
type Stats struct {
	Total    Count       `json:"total"`
	Passed   Count       `json:"passed"`
	Marked   Count       `json:"marked"`
	Delayed  Count       `json:"delayed"`
	Dropped  Count       `json:"dropped"`
	NonIP    Count       `json:"non_ip"`
	Unparsed Count       `json:"unparsed"`
	Rules    []RuleStats `json:"rules"`
}

// RuleStats holds one rule's counters.
type RuleStats struct {
	Name    string `json:"name"`
	Matched Count  `json:"matched"`
	// Exceeded counts every answer but conform.
	Exceeded Count `json:"exceeded"`
	// Evicted counts flows that a full table forgot while they had something on record.
	Evicted uint64 `json:"evicted"`
	// Contended counts packets that were taken for excess because another CPU held their flow's
	// lock for too long, as when a virtual machine's CPU is descheduled.
	Contended uint64 `json:"contended"`
}

// FlowStats holds one flow's counters. They are best effort, and go with its table entry.
type FlowStats struct {
	Rule     string `json:"rule"`
	Flow     Flow   `json:"flow"`
	Matched  Count  `json:"matched"`
	Exceeded Count  `json:"exceeded"`
}
