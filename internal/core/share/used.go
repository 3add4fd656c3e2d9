package share

// IsUsedUp reports whether the flows send all of the total that has this index in Stats. A price
// then holds its backlog at about a quarter of its burst or more, and the test leaves room for the swings.
func (s *State) IsUsedUp(index int, nowNanos uint64) bool {
	pool := &s.Pools.All[index]
	return s.backlogNanos(pool, nowNanos) > pool.Limit.Depth.Nanos/8
}
