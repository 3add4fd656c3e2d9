package capture

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func save(t *testing.T, file []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "in.pcap")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openFile(path string) (fs.File, error) { return os.Open(path) }

func openTimeline(t *testing.T, stdin []byte, paths ...string) *Timeline {
	t.Helper()
	timeline, err := OpenTimeline(paths, bytes.NewReader(stdin), openFile, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(timeline.Close)
	return timeline
}

func TestTimelineIsAStableMerge(t *testing.T) {
	random := rand.New(rand.NewPCG(6, 6))
	for range 50 {
		var want []seen
		var paths []string
		var stdin []byte
		for i := range 1 + random.IntN(5) {
			records, nanos := make([]seen, random.IntN(6)), random.Int64N(10)
			for j := range records {
				nanos += random.Int64N(3)
				records[j] = seen{nanos, 1, 9, fmt.Sprint(i, j)}
			}
			want = append(want, records...)
			file, _ := writeAll(Format{Nanos: true, LinkType: 1}, records...)
			if i == 1 {
				stdin, paths = file, append(paths, "-")
			} else {
				paths = append(paths, save(t, file))
			}
		}
		slices.SortStableFunc(want, func(a, b seen) int { return int(a.nanos - b.nanos) })
		if got, err := drain(openTimeline(t, stdin, paths...).Next); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v\nwant %v", got, err, want)
		}
	}
}

func TestRotatedFilesAreOpenOneAtATime(t *testing.T) {
	var paths []string
	for i := range int64(20) {
		file, _ := writeAll(Format{LinkType: 1}, seen{(40 - 2*i) * 1e9, 1, 1, "a"}, seen{(41 - 2*i) * 1e9, 1, 1, "b"})
		paths = append(paths, save(t, file))
	}
	timeline := openTimeline(t, nil, paths...)
	got, err := drain(func() (*Record, error) {
		if open := slices.DeleteFunc(slices.Clone(timeline.inputs), func(in *input) bool { return in.file == nil }); len(open) > 1 {
			t.Fatalf("%d files are open", len(open))
		}
		return timeline.Next()
	})
	if read, size := timeline.Progress(); err != nil || len(got) != 40 || read != size || size != 20*58 {
		t.Errorf("%d packets, %v, %d of %d bytes", len(got), err, read, size)
	}
}

func TestTimelineFormatHoldsEveryInput(t *testing.T) {
	micros, nanos, raw := Format{LinkType: 1}, Format{LinkType: 1, Nanos: true}, Format{LinkType: 101}
	for inputs, want := range map[[2]Format]Format{
		{micros, micros}:     micros,
		{micros, nanos}:      nanos,
		{micros, raw}:        {NG: true, LinkType: 1},
		{micros, {NG: true}}: {NG: true, LinkType: 1},
	} {
		first, _ := writeAll(inputs[0])
		second, _ := writeAll(inputs[1])
		if got := openTimeline(t, second, save(t, first), "-").Format(); got != want {
			t.Errorf("%+v: got %+v", inputs, got)
		}
	}
}

func TestTimelineGoesOnPastACutAndNamesTheFile(t *testing.T) {
	file, _ := writeAll(Format{LinkType: 1}, seen{1e9, 1, 2, "ab"}, seen{2e9, 1, 2, "cd"})
	cut := save(t, file[:len(file)-1])
	timeline := openTimeline(t, nil, cut, save(t, file))
	got, err := drain(timeline.Next)
	want := "[" + cut + ": the capture is cut off after 1 whole packet]"
	if err != nil || len(got) != 3 || fmt.Sprint(timeline.Warnings()) != want {
		t.Errorf("%d packets, %v, warnings %v", len(got), err, timeline.Warnings())
	}

	bad := save(t, []byte("not a capture"))
	if _, err := OpenTimeline([]string{cut, bad}, nil, openFile, Options{}); err == nil || !strings.HasPrefix(err.Error(), bad) {
		t.Errorf("got %v", err)
	}
}
