//go:build !guest

package main_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
)

// reboot takes away all that a power cut does.
func (d *daemon) reboot(interfaces ...string) {
	d.t.Helper()
	d.stop(os.Kill)
	for _, name := range interfaces {
		d.sh("weir detach " + name)
	}
}

// stopHosts returns a line that bans 192.0.2.N, and blocks 198.51.100.N with a live change to the rule a.
func stopHosts(dev string, n int) string {
	return fmt.Sprintf("weir ban %[1]s 192.0.2.%[2]d; weir set %[1]s a --flow 198.51.100.%[2]d --block; ", dev, n)
}

func liftHosts(dev string, n int) string {
	return fmt.Sprintf("weir unban %[1]s 192.0.2.%[2]d; weir set %[1]s a --flow 198.51.100.%[2]d --clear block; ", dev, n)
}

// expectStopped waits until the interface runs just what stopHosts made for these numbers.
func (h *host) expectStopped(dev, numbers string) {
	h.t.Helper()
	const last = ` | grep -oE '(192\.0\.2|198\.51\.100)\.[0-9]+' | cut -d. -f4 | sort | xargs`
	h.expectOutput(fmt.Sprintf(`echo "<$(weir bans %[1]s%[2]s)|$(weir show %[1]s%[2]s)>"`, dev, last), "<"+numbers+"|"+numbers+">")
}

func TestABlockOutlastsAnUnrelatedRowARestartAndAReboot(t *testing.T) {
	h := newHost(t)
	h.save("plans.csv", "flow,rate,burst\n192.0.2.1,1/day,20\n")
	h.save("policy.yaml", tenPackets("a")+"    overrides-file: plans.csv\n")
	const line = runPolicy + withState + "eth0"
	d := h.start(line)
	h.sh("weir set eth0 a --flow 192.0.2.1 --block; echo 192.0.2.2,1/day,30 >>plans.csv")
	d.expectLog("msg=reloaded", 1)
	h.expectDelivered("192.0.2.1", 0)
	h.expectDelivered("192.0.2.2", 30)
	d.stop(syscall.SIGUSR2)
	d = h.start(line)
	h.expectDelivered("192.0.2.1", 0)
	d.reboot("eth0")
	d = h.start(line)
	h.expectDelivered("192.0.2.1", 0)
	d.expectLog(`msg="restored the live changes" interface=eth0 changes=1`, 1)
}

func TestWhatIsNotConfirmedEndsWhenAllProcessesAreKilled(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("a"))
	const line = runPolicy + withState + "eth0"
	// When the first process of a PID namespace ends, the kernel kills the one that a command leaves to wait.
	unconfirmed := func(n int) {
		h.sh(fmt.Sprintf("unshare --pid --fork --mount-proc sh -ec 'weir ban eth0 192.0.2.%[1]d --confirm 4s; "+
			"weir set eth0 a --flow 198.51.100.%[1]d --block --confirm 4s'", n))
	}
	d := h.start(line)
	h.sh(stopHosts("eth0", 1))
	unconfirmed(2)
	h.expectDelivered("192.0.2.2", 0)
	d.reboot("eth0")
	d = h.start(line)
	h.expectDelivered("192.0.2.2", 10)
	h.expectDelivered("198.51.100.2", 10)

	unconfirmed(3)
	d.stop(os.Kill)
	h.start(line)
	h.expectStopped("eth0", "1")
	h.expectDelivered("192.0.2.3", 10)
	h.expectDelivered("198.51.100.3", 10)
}

func TestLiveChangesAndBansFollowTogether(t *testing.T) {
	h := newHost(t)
	h.addLink("eth1")
	const apart = "interfaces: [eth0, eth1], policy: a.yaml"
	h.saveHost("interfaces: [eth0], policy: a.yaml, together: true")
	d := h.start(runHost + withState)
	h.sh(stopHosts("eth0", 1) + stopHosts("eth0", 2))
	d.stop(syscall.SIGTERM)
	h.saveHost(apart + ", together: true")
	d = h.start(runHost + withState)
	h.expectStopped("eth1", "1 2")

	h.saveHost(apart)
	d.expectLog("hook=tc", 3)
	h.expectTeams("eth0:a", "eth1:a")
	h.expectStopped("eth0", "1 2")
	h.expectStopped("eth1", "1 2")
	h.sh(liftHosts("eth0", 1) + liftHosts("eth1", 1) + stopHosts("eth1", 3))
	h.saveHost(apart + ", together: true")
	h.expectTeams("eth0+eth1:a")
	h.expectStopped("eth0", "2 3")

	h.sh(liftHosts("eth0", 2))
	d.reboot("eth0", "eth1")
	h.saveHost(apart)
	h.start(runHost + withState)
	for source, want := range map[string]int{"1": 10, "2": 10, "3": 0} {
		h.expectDelivered("192.0.2."+source, want)
		h.expectDelivered("198.51.100."+source, want)
	}
}

func TestLiveChangesAndBansOutlastTheirInterface(t *testing.T) {
	for _, flags := range []string{withState, "--state none", "--state none --together"} {
		t.Run(flags, func(t *testing.T) {
			h := newHost(t)
			h.addLink("vm1")
			h.save("policy.yaml", tenPackets("a"))
			line := runPolicy + "'vm*' " + flags
			d := h.start(line)
			h.sh(stopHosts("vm1", 1))
			d.stop(syscall.SIGUSR2)
			d = h.start(line)
			h.sh(stopHosts("vm1", 2))
			h.deleteLink("vm1")
			h.addLink("vm1")
			d.expectLog(`msg="restored the bans"`, 1)
			h.expectStopped("vm1", "1 2")
		})
	}
}

func TestLiveChangesAndBansGoWithARenamedInterface(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("a"))
	const line = runPolicy + withState + "'eth*'"
	d := h.start(line)
	h.sh(stopHosts("eth0", 1))
	h.renameLink("eth0", "eth1")
	h.addLink("eth0")
	d.expectLog("msg=attached interface=eth0", 2)
	h.sh(stopHosts("eth0", 2))
	d.stop(syscall.SIGTERM)
	h.start(line)
	h.expectStopped("eth1", "1")
	h.expectStopped("eth0", "2")
	h.expectDelivered("192.0.2.1", 0)
	h.expectDelivered("198.51.100.1", 0)
	h.expectDelivered("192.0.2.2", 10)
}

func TestRunSaysWhatAReloadUndidOfAnAttach(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("a"))
	h.save("other.yaml", tenPackets("a")+"  - {name: office, per: all, rate: 1gbit}\n")
	d := h.start(runPolicy + withState + "eth0")
	h.sh("weir attach eth0 -f other.yaml; " + stopHosts("eth0", 1))
	for reloads := range 2 {
		h.must(d.cmd.Process.Signal(syscall.SIGHUP))
		d.expectLog("msg=reloaded", reloads+1)
	}
	log := d.log()
	if strings.Count(log, "undid") != 1 || !strings.Contains(log, `not in the file" interface=eth0 change="added rule office`) {
		t.Error("the log should say once that the rule office was undone")
	}
	h.expectStopped("eth0", "1")
}
