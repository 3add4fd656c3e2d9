package policer

import (
	"errors"
	"math"
	"sync"

	"github.com/weir/weir/internal/input"
)

// One override by itself, in the terms of stored.go. Version 2 cannot cover or name a group.
//
//	override  version fields flags [rate] [burst] [text(group)] [Unix nanoseconds] [text(pool)] [weight] [rate] list(flow)
const storedOverrideVersion = 3

// spelledRates spares spelling the same few rates a million times, which is slow.
var spelledRates = sync.Pool{New: func() any { return map[Rate]string{} }}

const maxSpelledRates = 4096

// AppendBinary appends an override of a valid rule, in the form in which an attachment records a
// change to it. Every later release can read that.
func (o *Override) AppendBinary(data []byte) ([]byte, error) {
	if len(o.Flows) == 0 {
		return nil, input.Errorf("an override names no flow")
	}
	e := encoder(data)
	e.number(storedOverrideVersion)
	var fields Fields
	for i := range o.Flows {
		fields |= o.Flows[i].Fields
	}
	e.number(uint64(fields))
	spelled, _ := spelledRates.Get().(map[Rate]string)
	defer spelledRates.Put(spelled)
	e.override(o, func(rate Rate) {
		if spelled[rate] == "" {
			if len(spelled) > maxSpelledRates {
				clear(spelled)
			}
			spelled[rate] = rate.String()
		}
		e.text(spelled[rate])
	}, e.text)
	return e, nil
}

// UnmarshalBinary reads what [Override.AppendBinary] wrote. After an error, o is as it was.
func (o *Override) UnmarshalBinary(data []byte) error {
	d := decoder{rest: data}
	d.version = d.number(storedOverrideVersion)
	read := d.override(Fields(d.number(math.MaxUint8)), d.rate, d.text)
	if len(d.rest) > 0 {
		d.fail(errors.New("bytes follow its end"))
	}
	if d.err != nil {
		return errors.New("the stored override is damaged: " + d.err.Error())
	}
	*o = read
	return nil
}
