package replay_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// docs/library.md shows this test.
func TestPolicySparesTheLightSender(t *testing.T) {
	engine := must(userspace.New(must(policer.ParseFile("../../testdata/demo.yaml"))))
	capture := bytes.NewReader(must(os.ReadFile("../../testdata/demo.pcap")))
	err := replay.Run(capture, engine, func(p policer.Packet, d policer.Decision) error {
		if !d.Forwarded() && p.Flow().Src.Addr().String() == "192.0.2.7" {
			t.Errorf("rule %s dropped the light sender at %v", d.Rule, p.Time)
		}
		return nil
	})
	if dropped := must(engine.Stats()).Dropped.Packets; err != nil || dropped != 781 {
		t.Errorf("dropped %d packets, want 781; error %v", dropped, err)
	}
}

func demo() (*userspace.Engine, []byte) {
	return must(userspace.New(must(policer.ParseFile("../../testdata/demo.yaml")))), must(os.ReadFile("../../testdata/demo.pcap"))
}

func TestACutOffCaptureIsReplayedAndReported(t *testing.T) {
	engine, file := demo()
	err := replay.Run(bytes.NewReader(file[:len(file)-1]), engine, nil)
	if total := must(engine.Stats()).Total.Packets; total != 1319 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("%d packets, %v", total, err)
	}
}

func TestWhatIsNoCaptureIsNeitherWholeNorCutOff(t *testing.T) {
	engine, file := demo()
	for _, text := range []string{"", "rules: []", string(file[:10])} {
		if err := replay.Run(strings.NewReader(text), engine, nil); err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

type failing struct{}

func (failing) Judge(policer.Packet) (policer.Decision, error) { return policer.Decision{}, io.EOF }

func TestErrorsEndTheRun(t *testing.T) {
	engine, file := demo()
	err := replay.Run(bytes.NewReader(file), engine, func(policer.Packet, policer.Decision) error { return io.EOF })
	if total := must(engine.Stats()).Total.Packets; total != 1 || !errors.Is(err, io.EOF) {
		t.Errorf("from visit: %d packets, %v", total, err)
	}
	if err := replay.Run(bytes.NewReader(file), failing{}, nil); err == nil || err.Error() != "packet 1: EOF" {
		t.Errorf("from the engine: %v", err)
	}
}

func TestAllocationsDoNotGrowWithTheCapture(t *testing.T) {
	engine, file := demo()
	allocations := func(file []byte) float64 {
		return testing.AllocsPerRun(5, func() {
			if err := replay.Run(bytes.NewReader(file), engine, func(policer.Packet, policer.Decision) error { return nil }); err != nil {
				t.Fatal(err)
			}
		})
	}
	const headerBytes = 24
	long := append(file[:headerBytes:headerBytes], bytes.Repeat(file[headerBytes:], 10)...)
	if none, many := allocations(file[:headerBytes]), allocations(long); many > none {
		t.Errorf("%v allocations for no packets, %v for 13,200", none, many)
	}
}
