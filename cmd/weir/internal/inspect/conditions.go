package inspect

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weir/weir/internal/keys"
)

// The two samples, as indexes.
const (
	traffic = iota
	baseline
)

// A condition is one key of a match with its values, or one byte of a payload.
type condition struct {
	*field
	column *column
	values []int
	// isRange makes two values the ends of a range.
	isRange, negated bool
	// holds has the packets of each sample that the condition lets through.
	holds [2]bitset
}

// A column has one field's value for each packet of each sample.
type column struct {
	*field
	values [2][]int32
	// size is above every value.
	size int
}

func newColumn(f *field, samples [2]*sample) *column {
	c := &column{field: f}
	for which, s := range samples {
		c.values[which] = make([]int32, len(s.packets))
		for i := range s.packets {
			value := f.value(&s.packets[i])
			c.values[which][i], c.size = int32(value), max(c.size, value+1)
		}
	}
	return c
}

// shares returns each value's share of a sample, counting only the packets given.
func (c *column) shares(which int, among bitset) []float64 {
	shares := make([]float64, c.size)
	for i, value := range c.values[which] {
		if value != absent && among.has(i) {
			shares[value] += 1 / float64(len(c.values[which]))
		}
	}
	return shares
}

// conditions proposes those that might describe a cluster among the packets given.
func (c *column) conditions(among [2]bitset) (found []*condition) {
	now, before := c.shares(traffic, among[traffic]), c.shares(baseline, among[baseline])
	propose := func(x condition) {
		x.field, x.column = c.field, c
		found = append(found, c.evaluate(&x))
	}
	for _, value := range commonest(now, func(v int) bool { return now[v] >= leastShare }) {
		propose(condition{values: []int{value}})
	}
	if len(c.values[baseline]) == 0 || c.key == keyPayload {
		return found
	}
	const noticeable = 0.002
	grown := commonest(now, func(v int) bool { return now[v] >= noticeable && now[v] > 3*before[v] })
	for n := 2; n <= len(grown); n++ {
		propose(condition{values: grown[:n]})
	}
	if c.ordered {
		for _, caution := range []float64{0.25, 1, 8} {
			if first, last := bestRange(now, before, caution); first < last {
				propose(condition{values: []int{first, last}, isRange: true})
			}
		}
	}
	if c.negatable {
		usual := commonest(before, func(v int) bool { return before[v] >= noticeable && now[v] < before[v] })
		for n := 1; n <= len(usual); n++ {
			propose(condition{values: usual[:n], negated: true})
		}
	}
	return found
}

// commonest returns as many values as are still easy to read in a list.
func commonest(shares []float64, qualifies func(value int) bool) (values []int) {
	const most = 8
	for value := range shares {
		if qualifies(value) {
			values = append(values, value)
		}
	}
	slices.SortStableFunc(values, func(a, b int) int { return cmp.Compare(shares[b], shares[a]) })
	return values[:min(len(values), most)]
}

// bestRange finds the values with the most traffic, less the baseline times caution, by Kadane's method.
func bestRange(now, before []float64, caution float64) (first, last int) {
	var best, sum float64
	start := 0
	for value := range now {
		if sum <= 0 {
			sum, start = 0, value
		}
		sum += now[value] - caution*before[value]
		if sum > best {
			best, first, last = sum, start, value
		}
	}
	return first, last
}

func (c *column) evaluate(x *condition) *condition {
	for which, values := range c.values {
		x.holds[which] = bitsetOf(len(values), func(i int) bool {
			value := int(values[i])
			if x.isRange {
				return x.values[0] <= value && value <= x.values[1]
			}
			return slices.Contains(x.values, value) != x.negated
		})
	}
	return x
}

// goesWith reports whether one match can hold both: it has each key once, and one pattern. Several
// keys under not would have to hold together, so it has only one.
func (x *condition) goesWith(other *condition) bool {
	switch {
	case x.negated || other.negated:
		return x.negated != other.negated
	case x.key == keyPayload && other.key == keyPayload:
		return x.offset != other.offset && max(x.offset-other.offset, other.offset-x.offset) < keys.MaxPatternBytes
	}
	return x.key != other.key
}

func (x *condition) texts() (texts []string) {
	if x.isRange {
		return []string{fmt.Sprintf("%d-%d", x.values[0], x.values[1])}
	}
	for _, value := range slices.Sorted(slices.Values(x.values)) {
		texts = append(texts, x.spell(value))
	}
	return texts
}
