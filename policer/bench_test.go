package policer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

// subscriberSheet is a billing export with two rows, IPv4 and IPv6, for each subscriber.
func subscriberSheet(rows int) string {
	var text strings.Builder
	text.WriteString("flow,rate,group\n")
	for i := range rows / 2 {
		fmt.Fprintf(&text, "10.%d.%d.%d,%dmbit,c%d\n2001:db8:%x:%x::/64,%[4]dmbit,c%[5]d\n", i>>16, i>>8&255, i&255, 10+i%50, i, i>>16, i&0xffff)
	}
	return text.String()
}

// BenchmarkOverrides shows by its ns/override whether each step stays linear.
func BenchmarkOverrides(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			sheet := subscriberSheet(n)
			p, err := parseSheet(sheet)
			if err != nil {
				b.Fatal(err)
			}
			text, _ := p.MarshalText()
			stored, _ := p.MarshalBinary()
			run := func(name string, step func() error) {
				b.Run(name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						expect.Equal(b, step(), nil)
					}
					b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/override")
				})
			}
			run("csv", func() error { _, err := parseSheet(sheet); return err })
			run("yaml", func() error { _, err := Parse(text); return err })
			run("validate", p.Validate)
			run("clone and defaults", func() error { p.Clone().Rules[0].WithDefaults(); return nil })
			run("text", func() error { _, err := p.MarshalText(); return err })
			run("store", func() error { _, err := p.MarshalBinary(); return err })
			run("read stored", func() error { return new(Policy).UnmarshalBinary(stored) })
		})
	}
}
