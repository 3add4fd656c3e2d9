package spelling

import "testing"

func TestNearest(t *testing.T) {
	known := []string{"rate", "burst", "algorithm", "max-flows", "dst", "has-dscp"}
	for _, c := range []struct {
		word, want string
		near       bool
	}{
		{"brust", "burst", true},
		{"MAX_FLOWS", "max-flows", true},
		{"algo", "algorithm", true},
		{"rate-limit", "rate", true},
		{"rtae", "rate", true},
		{"dscp", "has-dscp", true},
		{"name", "rate", false},
		{"ｂｕｒ", "dst", false},
		{"outburst", "burst", false},
	} {
		if got, near := Nearest(c.word, known); got != c.want || near != c.near {
			t.Errorf("%s: got %s, %t; want %s, %t", c.word, got, near, c.want, c.near)
		}
	}
}
