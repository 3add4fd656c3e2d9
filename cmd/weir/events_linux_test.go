//go:build !guest

package main_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
	"time"
)

func TestEventsReachTheServiceAndEachCommand(t *testing.T) {
	h := newHost(t)
	if out, status := h.try("weir events eth0"); status != 1 || !strings.Contains(out, "no policy is attached") {
		t.Errorf("status %d, and %s", status, out)
	}
	text := h.launch("weir events >&2")
	text.expectLog("no interface has a policy", 1)
	h.save("policy.yaml",
		`rules: [{name: 'a" kind=ban', match: {dport: 9}, per: src, rate: 1/day, burst: 10, penalty: 1h, penalty-after: 1}]`)
	service := h.start("weir run eth0 -f policy.yaml")
	h.sh("weir attach eth0 --egress --per dst --rate 1gbit")
	asJSON := h.launch("weir events eth0 --json >events.json")
	asJSON.expectLog("following events", 2)
	text.expectLog("following events", 2)

	h.expectDelivered("10.1.0.1", 10)
	text.expectLog(` eth0 ingress penalty rule="a\" kind=ban" flow=src=10.1.0.1 until=20`, 1)
	service.expectLog(`msg=event interface=eth0 direction=ingress kind=penalty rule="a\" kind=ban" flow="src=10.1.0.1" until=20`, 1)
	h.sh("weir set eth0 --egress default --rate 2gbit --owner billing")
	text.expectLog(` eth0 egress change rule=default owner=billing change="set default --rate 2gbit --owner billing"`, 1)
	asJSON.stop(os.Interrupt)

	var penalty, change struct {
		Time, Until                                           time.Time
		Interface, Direction, Kind, Rule, Flow, Owner, Change string
	}
	lines := strings.Split(h.sh("cat events.json"), "\n")
	if len(lines) != 3 || json.Unmarshal([]byte(lines[0]), &penalty) != nil || json.Unmarshal([]byte(lines[1]), &change) != nil {
		t.Fatalf("got %q", lines)
	}
	if penalty.Kind != "penalty" || penalty.Interface != "eth0" || penalty.Rule != `a" kind=ban` || penalty.Flow != "src=10.1.0.1" ||
		penalty.Until.Sub(penalty.Time) != time.Hour || change.Direction != "egress" || change.Owner != "billing" || change.Change == "" {
		t.Errorf("got %q", lines)
	}

	service.stop(os.Interrupt)
	text.expectLog(" eth0 ingress detach\n", 1)
	text.stop(os.Interrupt)
	if strings.Count(text.log(), "following events") != 2 {
		t.Error("an attachment was followed twice")
	}
}
