package figures

import (
	"math"
	"testing"
)

func TestFigures(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Count(0), "0"},
		{Count(math.MaxUint64), "18,446,744,073,709,551,615"},
		{Counted(1, "flow"), "1 flow"},
		{Counted(2048, "flow"), "2,048 flows"},
		{Bytes(0), "0 B"},
		{Bytes(999), "999 B"},
		{Bytes(1234567), "1.23 MB"},
		{Bytes(999999), "1 MB"},
		{Bytes(math.MaxUint64), "18.4 EB"},
		{BitRate(1.25e6), "10 Mbit/s"},
		{PacketRate(12345), "12.3 kpps"},
		{PacketRate(1.0 / 60), "0.0167 pps"},
		{Percent(0, 0), "0%"},
		{Percent(1, 8), "12.5%"},
		{Percent(1, 1e6), "<0.1%"},
		{Percent(1e6-1, 1e6), ">99.9%"},
		{Percent(7, 7), "100%"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestTable(t *testing.T) {
	table := NewTable(1, "RULE", "N")
	table.Add("büro", "1,000")
	table.Add("uplink")
	const want = "RULE        N\nbüro    1,000\nuplink\n"
	if got := table.String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
