package oracle

import (
	"math/big"
	"time"
)

// A number is an exact rational that no operation changes. The zero number is 0.
type number struct{ r big.Rat }

func whole[T ~int | ~int64 | ~uint64](n T) (z number) {
	z.r.SetUint64(uint64(n))
	return z
}

// instant is a time in nanoseconds.
func instant(t time.Time) number { return whole(t.UnixNano()) }

func (x number) add(y number) (z number) { z.r.Add(&x.r, &y.r); return z }
func (x number) sub(y number) (z number) { z.r.Sub(&x.r, &y.r); return z }
func (x number) mul(y number) (z number) { z.r.Mul(&x.r, &y.r); return z }
func (x number) div(y number) (z number) { z.r.Quo(&x.r, &y.r); return z }
func (x number) cmp(y number) int        { return x.r.Cmp(&y.r) }
func (x number) isZero() bool            { return x.r.Sign() == 0 }

func (x number) floor() (z number) {
	z.r.SetInt(new(big.Int).Div(x.r.Num(), x.r.Denom()))
	return z
}

func (x number) denominator() (z number) { z.r.SetInt(x.r.Denom()); return z }

func (x number) ceil() number { return number{}.sub(number{}.sub(x).floor()) }

func (x number) atMost(y number) number {
	if x.cmp(y) > 0 {
		return y
	}
	return x
}

func (x number) atLeast(y number) number {
	if x.cmp(y) < 0 {
		return y
	}
	return x
}

// duration rounds nanoseconds up.
func (x number) duration() time.Duration {
	up := x.ceil()
	return time.Duration(up.r.Num().Int64())
}
