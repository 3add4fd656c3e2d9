package shell

import "testing"

func TestWord(t *testing.T) {
	for text, want := range map[string]string{"eth0.7": "eth0.7", "": "''", "a;$b": "'a;$b'", "it's": `'it'\''s'`, "a\n": "'a\n'"} {
		if got := Word(text); got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
