//go:build linux

package datapath

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"
)

// The fixture never changes. Writing it back the same shows that every field kept its name.
func TestEntryIndexOfVersion1IsRead(t *testing.T) {
	fixture, err := os.ReadFile("testdata/entry-index-v1.json")
	if err != nil {
		t.Fatal(err)
	}
	var x entryIndex
	if err := json.Unmarshal(fixture, &x); err != nil {
		t.Fatal(err)
	}
	if again, err := json.Marshal(x); err != nil || !bytes.Equal(again, bytes.TrimSpace(fixture)) {
		t.Errorf("got %s, %v", again, err)
	}
}
