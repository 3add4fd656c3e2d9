package samples

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"
)

var update = flag.Bool("update", false, "write the captures to testdata/")

func TestCapturesAreCurrent(t *testing.T) {
	for name, want := range Captures() {
		path := filepath.Join("..", "..", "..", "testdata", name)
		if *update {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v); run go generate ./internal/dev/samples", path, err)
		}
	}
}
