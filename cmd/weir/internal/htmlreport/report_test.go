package htmlreport

import (
	"bytes"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/internal/text/svg"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// record replays demo.pcap, as if it had another name.
func record(rules, name string) (r *Recorder, result *trial.Result, page string) {
	policy := must(policer.Parse([]byte("rules: [" + rules + "]")))
	var out strings.Builder
	r = NewRecorder(&out, policy, []string{name})
	t := &trial.Trial{Policy: policy, Engine: must(userspace.New(policy)), Observers: []trial.Observer{r}}
	timeline := must(t.Open([]string{"../../../../testdata/demo.pcap"}, nil, nil))
	defer timeline.Close()
	result = must(t.Run(timeline))
	return r, result, out.String()
}

// meanRate reads a path off the picture as a reader would, with the limit's line as the scale.
func meanRate(c chart, path svg.Path, limit, fromShare, toShare float64) float64 {
	steps := regexp.MustCompile(`V([\d.]+)H`).FindAllStringSubmatch(string(path), -1)
	steps = steps[int(fromShare*float64(len(steps))):int(toShare*float64(len(steps)))]
	height := 0.0
	for _, step := range steps {
		height += c.Bottom - must(strconv.ParseFloat(step[1], 64))
	}
	return height / float64(len(steps)) / (c.Bottom - c.Limit.At) * limit
}

// The heavy sender offers 50 pps, and 500 in the middle third, beside a light one's 20.
func TestChartsShowTheRates(t *testing.T) {
	for _, c := range []struct {
		keys                         string
		limit, scale, withMark, left float64
	}{
		{"rate: 100pps, burst: 5", 100, 1, 100, 100},
		{"rate: 100pps, burst: 5, action: dscp=cs1", 100, 1, 500, 100},
		{"rate: 800kbit, burst: 5kB, algorithm: leaky-bucket, action: delay", 800_000, 8000, 100, 100},
	} {
		r, result, _ := record("{name: each, per: src, "+c.keys+"}", "demo.pcap")
		charts := r.charts(0, newFrame(&result.Policy.Rules[0], r.intervals, r.width), result)
		if len(charts) != 2 || charts[1].Title != "src=192.0.2.66" {
			t.Fatalf("%s: want all flows and the heavy one, got %d charts", c.keys, len(charts))
		}
		heavy := charts[1]
		check := func(what string, path svg.Path, from, to, wantPackets float64) {
			if got := meanRate(heavy, path, c.limit, from, to) / c.scale; math.Abs(got/wantPackets-1) > 0.05 {
				t.Errorf("%s: %s is drawn as %.1f pps, want %v", c.keys, what, got, wantPackets)
			}
		}
		check("offered before the flood", heavy.Offered, 0, 0.3, 50)
		check("offered in it", heavy.Offered, 0.4, 0.6, 500)
		check("delivered", heavy.Delivered, 0.4, 0.6, c.withMark)
		check("delivered without a mark", heavy.Unmarked, 0.4, 0.6, c.left)
	}
}

func TestAHeavyFlowIsFollowedThroughAFloodOfYears(t *testing.T) {
	policy := must(policer.Parse([]byte("rules: [{name: each, per: src, rate: 1pps}]")))
	r := NewRecorder(nil, policy, nil)
	const packets, heavyEvery = 10 * maxFollowed, 100
	for i := range uint64(packets) {
		j := trial.Judged{Record: &capture.Record{}, ArrivalNanos: int64(i) * int64(time.Hour)}
		j.Size.Packets, j.Verdict = 1, policer.Drop
		if i%heavyEvery != 0 {
			j.Info.Src, j.Verdict = packet.Address{i << 32, i}, policer.Pass
		}
		if err := r.Observe(&j); err != nil {
			t.Fatal(err)
		}
	}
	var most, drawn uint64
	for _, flow := range r.followed {
		most = max(most, flow.packets)
	}
	for _, p := range r.rules[0].series {
		drawn += p.offered
	}
	if len(r.followed) > maxFollowed || r.intervals > maxIntervals || most != (packets+heavyEvery-1)/heavyEvery || drawn != packets {
		t.Errorf("%d flows, %d intervals, %d packets of the heavy flow, %d of all", len(r.followed), r.intervals, most, drawn)
	}
}

const (
	markupName    = `</title><b id=bold>&amp;`
	markupAsText  = `&lt;/title&gt;&lt;b id=bold&gt;&amp;amp;`
	markupInRules = `{name: '` + markupName + `', per: src, rate: 100pps}, {name: idle, match: {proto: sctp}, block: true}`
)

func TestThePageStandsAloneAndNamesStayText(t *testing.T) {
	_, _, page := record(markupInRules, "<i id=slanted>.pcap")
	if found := regexp.MustCompile(`<b id|<i id|<script|<link|href=|src="|url\(|@import|NaN|Inf|ZgotmplZ`).FindString(page); found != "" {
		t.Errorf("the page holds %q", found)
	}
	for _, want := range []string{"<h2>Rule " + markupAsText, "&lt;i id=slanted&gt;.pcap", "No packet matched.", "open-loop"} {
		if !strings.Contains(page, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

func TestThePageOpensInChromium(t *testing.T) {
	testnet.RequirePrograms(t, "chromium")
	folder := t.TempDir()
	_, _, page := record(markupInRules, "demo.pcap")
	path := filepath.Join(folder, "report.html")
	if err := os.WriteFile(path, []byte(page), 0o600); err != nil {
		t.Fatal(err)
	}
	// No name resolves, so that the browser's own services stay off the network too.
	cmd := exec.CommandContext(t.Context(), "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--enable-logging=stderr",
		"--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND",
		"--user-data-dir="+filepath.Join(folder, "profile"), "--dump-dom", "file://"+path)
	var log bytes.Buffer
	cmd.Stderr = &log
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &log)
	}
	// Chromium reports a bad SVG path or a blocked resource on its console.
	if complaint := regexp.MustCompile(`.*CONSOLE.*`).Find(log.Bytes()); complaint != nil {
		t.Errorf("%s", complaint)
	}
	if bytes.Count(dom, []byte(`<path class="limit"`)) != 2 || !bytes.Contains(dom, []byte("<h2>Rule "+markupAsText+"</h2>")) {
		t.Errorf("want two charts under the rule's name, in:\n%s", dom)
	}
}
