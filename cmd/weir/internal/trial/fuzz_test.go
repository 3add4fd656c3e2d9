package trial

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

func countRecords(t *testing.T, file io.Reader) (records uint64) {
	t.Helper()
	reader, err := capture.NewReader(file, capture.Options{})
	for err == nil {
		_, err = reader.Next()
		if err == nil {
			records++
		}
	}
	if err != io.EOF { //nolint:errorlint // Next returns it as it is.
		t.Fatalf("a written capture does not read back: %v", err)
	}
	return records
}

// Whatever replays must come out again, each packet in one of the two captures.
func FuzzEveryPacketIsWrittenOnce(f *testing.F) {
	policy, err := policer.ParseFile("../../../../testdata/actions.yaml")
	if err != nil {
		f.Fatal(err)
	}
	for i := range policy.Rules {
		if !policy.Rules[i].Exempt {
			policy.Rules[i].MaxFlows = 16
		}
	}
	for _, name := range []string{"awkward.pcapng", "link-sll2.pcap", "link-ppp.pcap"} {
		seed, err := os.ReadFile(filepath.Join("../../../../testdata", name))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		engine, err := userspace.New(policy)
		if err != nil {
			t.Fatal(err)
		}
		trial := &Trial{Policy: policy, Engine: engine}
		timeline, err := trial.Open([]string{"-"}, bytes.NewReader(file), io.Discard)
		if err != nil {
			return
		}
		defer timeline.Close()
		var passed, dropped bytes.Buffer
		trial.Observers = []Observer{
			&Forwarded{Out: capture.NewWriter(&passed, timeline.Format()), MaxWaitingBytes: 1 << 30},
			&Dropped{Out: capture.NewWriter(&dropped, timeline.Format())},
			NewTrace(io.Discard),
		}
		result, err := trial.Run(timeline)
		if err != nil {
			return
		}
		gotPassed, gotDropped := countRecords(t, &passed), countRecords(t, &dropped)
		if gotDropped != result.Dropped.Packets || gotPassed+gotDropped != result.Total.Packets {
			t.Errorf("wrote %d and %d packets for:\n%s", gotPassed, gotDropped, result.Summary())
		}
	})
}
