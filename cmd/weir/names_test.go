package main

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func TestARuleNameStaysOneValueInACapturesComment(t *testing.T) {
	for name, want := range map[string]string{
		"dns": `dns`, "büro": `büro`,
		"x verdict=pass": `"x verdict=pass"`, `x" banned "`: `"x\" banned \""`, `a\`: `"a\\"`, "a=b": `"a=b"`,
	} {
		var file bytes.Buffer
		p := loader.CapturedPacket{Packet: policer.Packet{Time: time.Unix(1, 0), Data: make([]byte, 20), Length: 20}}
		p.Verdict, p.Rule = policer.Drop, name
		err := writeCaptured(capture.NewWriter(&file, capture.Format{NG: true}), p)
		if err != nil || !strings.Contains(file.String(), "verdict=drop rule="+want+"\x00") {
			t.Errorf("%s: the capture is %q; error %v", name, &file, err)
		}
	}
}

func TestAnInterfaceNameStaysOneArgumentInAPrintedCommand(t *testing.T) {
	for name, want := range map[string]string{"eth0": "eth0 --egress", "a;b": "'a;b' --egress", "-h": "--egress -- -h"} {
		var text strings.Builder
		printUndoing(&text, "this", name, loader.Egress, time.Second)
		if !strings.HasSuffix(text.String(), "run: weir confirm "+want+"\n") {
			t.Errorf("got %q", &text)
		}
	}
}
