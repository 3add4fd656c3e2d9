//go:build !guest

package main_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestCaptureOfDropsAtXDPAddsUpToStatus(t *testing.T) {
	testnet.RequirePrograms(t, "tshark")
	h := newHost(t)
	h.save("policy.yaml", tenPackets("ten a day"))
	h.sh("weir attach eth0 --hook xdp -f policy.yaml; weir ban eth0 10.1.0.2")
	d := h.launch("weir capture eth0 -w dropped.pcapng --verdict drop --pps 50")
	d.expectLog("capturing", 1)
	h.expectDelivered("10.1.0.1", 10)
	// Under sampling, any one round may be missed, but not the first after a pause.
	h.sh("sleep 0.2")
	for range 10 {
		h.expectDelivered("10.1.0.2", 0)
	}
	d.stop(os.Interrupt)

	var captured, missed int
	_, report, _ := strings.Cut(d.log(), "captured")
	_, err := fmt.Sscanf(report, "%d packets, and missed %d", &captured, &missed)
	h.must(err)
	var status []policer.Stats
	h.must(json.Unmarshal([]byte(h.sh("weir status eth0 --json")), &status))
	if dropped := int(status[0].Dropped.Packets); captured+missed != dropped || dropped != 540 || missed == 0 {
		t.Errorf("captured %d and missed %d of %d", captured, missed, dropped)
	}
	read := h.sh("tshark -n -r dropped.pcapng -T fields -e ip.src -e ip.len -e frame.comment 2>/dev/null")
	byRule := strings.Count(read, "10.1.0.1\t100\tverdict=drop rule=\"ten a day\"\n")
	byBan := strings.Count(read, "10.1.0.2\t100\tverdict=drop banned\n")
	if byRule == 0 || byBan == 0 || byRule+byBan != captured || strings.Count(read, "\n") != captured {
		t.Errorf("of %d packets, tshark read:\n%s", captured, read)
	}
}

func TestCaptureFollowsOneThatWasKilled(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("ten"))
	h.sh("weir attach eth0 -f policy.yaml")
	for line, want := range map[string]string{
		"": "name a file", "-w x --verdict dropped": "give pass, mark", "-w x --rule tne": "ten",
		"-w x -c 0": "from 1 up", "-w x --pps 1000001": "1,000,000",
	} {
		if out, status := h.try("weir capture eth0 " + line); status != 2 || !strings.Contains(out, want) {
			t.Errorf("%q: status %d, and %s", line, status, out)
		}
	}
	killed := h.launch("weir capture eth0 -w - >/dev/null")
	killed.expectLog("capturing", 1)
	killed.stop(os.Kill)
	h.expectDelivered("10.1.0.1", 10)

	d := h.launch("weir capture eth0 -w - --rule ten --verdict pass -c 3 >three.pcapng")
	d.expectLog("capturing", 1)
	h.expectDelivered("10.1.0.2", 10)
	h.must(d.cmd.Wait())
	h.expectOutput("weir replay three.pcapng --block --json | tr -d ' \n'", `"dropped":{"packets":3,"bytes":300}`)
	h.expectOutput("weir capture eth0 -w none.pcapng --verdict delay --for 1s; test ! -e x", "captured 0 packets, and missed 0")
}
