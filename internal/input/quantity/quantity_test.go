package quantity

import (
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/expect"
)

func TestRateSpellings(t *testing.T) {
	for _, c := range []struct {
		spellings []string // the first is how it prints
		amount    string
		period    time.Duration
		bytes     bool
	}{
		{[]string{"10mbit", "10 Mbit/s", "10Mbps", "10MBIT", "10Mb/s", "1.25MB/s", "1.25MBps", " 10\u00a0mbits / sec ", "1250 kbytes/s", "0.01gbit"}, "1250000", time.Second, true},
		{[]string{"2.5gbit", "2500Mbps"}, "312500000", time.Second, true},
		{[]string{"40.96gbit"}, "5120000000", time.Second, true},
		{[]string{"512MiB/s", "4294967296bit", "4Gibit"}, "536870912", time.Second, true},
		{[]string{"1tbit", "125GB/s"}, "125000000000", time.Second, true},
		{[]string{"1bit"}, "1/8", time.Second, true},
		{[]string{"64kbit", "64Kbps", "8KB/s"}, "8000", time.Second, true},
		{[]string{"1GiB/h", "1024MiB/60min", "1 GiB / hour"}, "1073741824", time.Hour, true},
		{[]string{"500kB/10s", "4mbit/10s"}, "500000", 10 * time.Second, true},
		{[]string{"1kB/day", "1000B/24h"}, "1000", Day, true},
		{[]string{"1TB/31days"}, "1000000000000", 31 * Day, true},
		{[]string{"100pps", "100/s", "100 PPS", "100p/s", "100 packets/second"}, "100", time.Second, false},
		{[]string{"50kpps", "50000/s", "0.05Mpps"}, "50000", time.Second, false},
		{[]string{"1Gpps", "1000Mpps"}, "1000000000", time.Second, false},
		{[]string{"0.5pps", ".5/s"}, "1/2", time.Second, false},
		{[]string{"10/min", "10/m", "010/60s"}, "10", time.Minute, false},
		{[]string{"100/10s"}, "100", 10 * time.Second, false},
		{[]string{"3/90min", "3/1h30m", "3/1.5h"}, "3", 90 * time.Minute, false},
		{[]string{"1/day", "1/d"}, "1", Day, false},
	} {
		want, _ := new(big.Rat).SetString(c.amount)
		want.Quo(want, big.NewRat(int64(c.period), 1))
		for _, text := range c.spellings {
			r, err := ParseRate(strings.TrimSpace(text))
			expect.Equal(t, err, nil)
			if r.Units != want.Num().Uint64() || r.Nanos != want.Denom().Uint64() || r.Period != c.period || r.Bytes != c.bytes || r.String() != c.spellings[0] {
				t.Errorf("%q is %s (%#v), want %s, %s a nanosecond", text, r, r, c.spellings[0], want)
			}
		}
	}
}

func TestRateRefusals(t *testing.T) {
	for text, parts := range map[string][]string{
		"100":                    {"100bit", "100B/s", "100pps"},
		"10M":                    {"10mbit", "10MB/s", "10Mpps"},
		"10k/min":                {"10kbit/min", "10kB/min", "10kpkt/min"},
		"64kbps":                 {"64kbit", "64kB/s"},
		"10mbps":                 {"10mbit", "10MB/s"},
		"1gbps":                  {"1gbit", "1GB/s"},
		"800bps":                 {"800bit", "800B/s"},
		"10MBPS":                 {"10mbit", "10MB/s"},
		"10mb/h":                 {"10mbit/h", "10MB/h"},
		"10MB":                   {"no period", "10MB/s"},
		"2,5mbit":                {"comma"},
		"1,000pps":               {"comma"},
		"":                       {"like 10mbit"},
		"-1pps":                  {"like 10mbit"},
		"1e3pps":                 {"like 10mbit"},
		"1.2.3pps":               {"like 10mbit"},
		"10pps/s":                {"like 10mbit"},
		"10/":                    {"period is missing"},
		"10/fortnight":           {"not a time"},
		"10/0s":                  {"above zero"},
		"100/32days":             {"31days"},
		"0pps":                   {"use block"},
		"0.99/day":               {"1/day to 1000Mpps"},
		"1000000001pps":          {"1/day to 1000Mpps"},
		"999B/day":               {"1kB/day to 1tbit"},
		"1000000000001bit":       {"1kB/day to 1tbit"},
		"1.00000000000000001pps": {"too many digits"},
	} {
		_, err := ParseRate(text)
		expect.Invalid(t, err, parts...)
	}
}

func TestBurstSpellings(t *testing.T) {
	for text, want := range map[string]Burst{
		"20": {Packets: 20}, "20 packets": {Packets: 20}, "2kpkt": {Packets: 2000},
		"64kB": {Bytes: 64000}, "64KB": {Bytes: 64000}, "64KiB": {Bytes: 65536}, "9000B": {Bytes: 9000},
		"1.5 MB": {Bytes: 1_500_000}, "512kbit": {Bytes: 64000},
		"250ms": {Time: 250 * time.Millisecond}, "1min": {Time: time.Minute}, "1m30s": {Time: 90 * time.Second},
	} {
		for _, spelling := range []string{text, want.String()} {
			if got, err := ParseBurst(spelling); err != nil || got != want {
				t.Errorf("%q is %#v, %v; want %#v", spelling, got, err, want)
			}
		}
	}
	for text, part := range map[string]string{
		"0": "from 1", "2.5": "whole", "12bit": "whole", "64kb": "64kB for bytes or 64kbit", "64k": "64kB for bytes",
		"1m": "1MB for bytes, 1Mpkt for packets or 1min", "10pps": "a count", "lots": "a count", "1,5MB": "comma",
	} {
		_, err := ParseBurst(text)
		expect.Invalid(t, err, part)
	}
}

func TestUntilSpellings(t *testing.T) {
	for _, text := range []string{
		"2030-01-31T18:00:00Z", "2030-01-31t18:00:00.000z", "2030-01-31T19:00:00+01:00", "2030-01-31T13:00:00-0500", "2030-01-31 19:00:00+01",
	} {
		got, err := ParseUntil(text)
		expect.Equal(t, err, nil)
		expect.Equal(t, got, time.Date(2030, 1, 31, 18, 0, 0, 0, time.UTC))
	}
	for text, part := range map[string]string{
		"2030-01-31 18:00:00": "zone", "01/02/2030": "zone", "9999-12-31T00:00:00Z": "1970 to 2200", "0001-01-01T00:00:00Z": "1970 to 2200",
	} {
		_, err := ParseUntil(text)
		expect.Invalid(t, err, part)
	}
}

func TestPlainRatesAreReadAsAnyOther(t *testing.T) {
	var plain int
	for _, number := range []string{"", "0", "1", "007", "8", "125", "999", "1000", "1001", "1000000", "1048575", "1048576", "1.5"} {
		for _, prefix := range []string{"", " ", "k", "Ki", "m", "Mi", "G", "Gi", "t", "Ti"} {
			for _, word := range []string{"", "bit", "bps", "bits", "pps", "pkt", "B", "Bps", "b", "bit/s", "pps/s", "bit "} {
				text := number + prefix + word
				got, isPlain := plainRate(text)
				if !isPlain {
					continue
				}
				plain++
				if want, err := anyRate(text); err != nil || got != want {
					t.Errorf("%q: got %+v, want %+v and the error %v", text, got, want, err)
				}
			}
		}
	}
	if plain < 100 {
		t.Errorf("only %d were plain", plain)
	}
}
