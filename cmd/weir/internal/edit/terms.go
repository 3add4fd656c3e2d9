package edit

import (
	"slices"

	"github.com/weir/weir/policer"
)

// terms are what all members of a group have alike.
type terms struct {
	rate, guarantee policer.Rate
	burst           policer.Burst
	pool            string
	weight          int
}

func termsOf(o *policer.Override) terms { return terms{o.Rate, o.Guarantee, o.Burst, o.Pool, o.Weight} }

func hasTerms(o *policer.Override) bool { return termsOf(o) != terms{} || o.Group != "" }

func isEmpty(o *policer.Override) bool { return !hasTerms(o) && !o.Block && !o.Exempt }

// change keeps a block that lies over other terms, so that a new plan ends no suspension.
func change(o *policer.Override, values map[string]string) error {
	_, given := values["block"]
	staysBlocked := o.Block && hasTerms(o) && !given
	err := o.Change(values)
	o.Block = o.Block || staysBlocked && !o.Exempt
	return err
}

func liftsBlock(values map[string]string) bool {
	_, givesUntil := values["until"]
	value, given := values["block"]
	var o policer.Override
	return given && !givesUntil && o.Change(map[string]string{"block": value}) == nil && !o.Block
}

// liftTimedBlocks ends the blocks that were given with --for.
func liftTimedBlocks(r *policer.Rule, flows []policer.Flow) {
	for _, f := range flows {
		if i := holder(r, f, timed); i >= 0 && r.Overrides[i].Block {
			o, place := take(r, f, timed)
			if o.Block = false; !isEmpty(&o) {
				r.Overrides = slices.Insert(r.Overrides, place, o)
			}
		}
	}
}

// keepPlace leaves a flow that gets another rate for a time in its pool, with its weight.
func keepPlace(timed, lasting *policer.Override, values map[string]string) {
	if hasTerms(timed) {
		inherit(&timed.Pool, lasting.Pool, values, "pool")
		inherit(&timed.Weight, lasting.Weight, values, "weight")
	}
}

// join gives a new member those of its group's terms that were not given.
func join(o, group *policer.Override, values map[string]string) {
	if values["rate"] == "" && values["burst"] == "" {
		o.Rate, o.Burst = group.Rate, group.Burst
	}
	inherit(&o.Pool, group.Pool, values, "pool")
	inherit(&o.Weight, group.Weight, values, "weight")
	inherit(&o.Guarantee, group.Guarantee, values, "guarantee")
}

func inherit[T comparable](field *T, value T, values map[string]string, key string) {
	if _, given := values[key]; !given {
		*field = value
	}
}
