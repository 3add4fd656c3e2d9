package engine

import "github.com/weir/weir/internal/core/compile"

// A choice is how a rule treats a flow at present.
type choice struct {
	compile.Treatment
	stamp uint32
	// endedAtNanos is when the last override that would have won ended.
	endedAtNanos uint64
}

// chooseOverride tries the rule's shapes, longest first, and leaves the choice alone if none fits.
func (e *Engine) chooseOverride(v *visit) {
	family := v.key.Kind - 1
	for i := range v.Rule.Shapes[family] {
		shape := v.Rule.FirstShape[family] + i
		key := compile.OverrideKey{Words: v.key.Under(&e.program.Shapes[shape]).Words, Shape: uint64(shape)}
		index, found := e.program.Index[key]
		if !found {
			continue
		}
		override := &e.program.Entries[index]
		if e.nowNanos < override.UntilNanos {
			v.Treatment, v.stamp = override.Temporary, e.program.Stamp(true)
			return
		}
		v.endedAtNanos = max(v.endedAtNanos, override.UntilNanos)
		if override.Lasting.Kind != compile.Absent {
			v.Treatment = override.Lasting
			return
		}
	}
}
