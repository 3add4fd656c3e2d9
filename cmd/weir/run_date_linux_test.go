//go:build !guest

package main_test

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/kernel/ktime"
)

// With WEIR_TEST_DATE_ERROR, the test binary that stands in for weir has a date that is off by so
// much, until SIGUSR1 sets it right.
func init() { //nolint:gochecknoinits // It has to run in the child process, before main.
	wrong, err := time.ParseDuration(os.Getenv("WEIR_TEST_DATE_ERROR"))
	if err != nil {
		return
	}
	ktime.DateErrorNanos.Store(int64(wrong))
	step := make(chan os.Signal, 1)
	signal.Notify(step, syscall.SIGUSR1)
	go func() {
		<-step
		ktime.DateErrorNanos.Store(0)
		fmt.Fprintln(os.Stderr, "the date is right")
	}()
}

// wake has the service look at eth0 now, and not within 5 s, unless it is together with others.
func (h *host) wake() {
	h.t.Helper()
	h.must(h.Host.Netlink.LinkSetMTU(h.Host.Link, h.link("eth0").Attrs().MTU-1))
}

func (d *daemon) setDateRight() {
	d.t.Helper()
	d.must(d.cmd.Process.Signal(syscall.SIGUSR1))
	d.expectLog("the date is right", 1)
	d.wake()
	d.expectLog("the date was set", 1)
}

func TestRunEndsOverridesAndBansOnTimeAfterTheDateWasBehind(t *testing.T) {
	h := newHost(t)
	h.env = append(h.env, "WEIR_TEST_DATE_ERROR=-24h")
	h.save("policy.yaml", tenPackets("clients"))
	d := h.start(runPolicy + "eth0")
	// The flags are TFD_TIMER_ABSTIME and TFD_TIMER_CANCEL_ON_SET, by which the kernel tells of a real step.
	h.sh(fmt.Sprintf("grep -q 'settime flags: 03' /proc/%d/fdinfo/*", d.cmd.Process.Pid))
	h.sh(`weir ban eth0 192.0.2.1 --for 1h; weir ban eth0 192.0.2.2; weir set eth0 clients --flow 192.0.2.3 --block --for 1h
		weir ban eth0 192.0.2.4 --for 1s; weir set eth0 clients --flow 192.0.2.5 --block --for 1s`)
	time.Sleep(2 * time.Second) // --for rounds up to a whole second.
	h.expectDelivered("192.0.2.4", 0)
	h.expectDelivered("192.0.2.5", 0)

	d.setDateRight()
	for i, want := range []int{0, 0, 0, 10, 10} {
		h.expectDelivered(fmt.Sprint("192.0.2.", i+1), want)
	}
}

func TestRunKeepsOverridesUntilTheirTimeAfterTheDateWasAhead(t *testing.T) {
	h := newHost(t)
	h.env = append(h.env, "WEIR_TEST_DATE_ERROR=24h")
	policy := tenPackets("clients") + "    overrides:\n"
	for i := 1; i <= 3; i++ {
		until := time.Now().Add(time.Duration(i) * time.Hour).Format(time.RFC3339)
		policy += fmt.Sprintf("      - {flow: 192.0.2.%d, exempt: true, until: %s}\n", i, until)
	}
	h.save("policy.yaml", policy)
	d := h.start(runPolicy + "eth0")
	h.expectDelivered("192.0.2.1", 10)
	// With a date that is really ahead, the loader would have left the second override out. The third is taken out on purpose.
	h.sh("grep -v 192.0.2.2 policy.yaml | weir attach eth0 -f -; weir unset eth0 clients --flow 192.0.2.3")

	d.setDateRight()
	h.expectDelivered("192.0.2.1", 50)
	h.expectDelivered("192.0.2.2", 50)
	h.expectDelivered("192.0.2.3", 10)
}

func TestRunCorrectsABanThatItAdoptsAfterTheDateWasSet(t *testing.T) {
	h := newHost(t)
	h.save("policy.yaml", tenPackets("clients"))
	h.sh("weir attach eth0 -f policy.yaml; WEIR_TEST_DATE_ERROR=-24h weir ban eth0 192.0.2.1 --for 1s")
	time.Sleep(2 * time.Second) // --for rounds up to a whole second.
	h.expectDelivered("192.0.2.1", 0)
	h.start(runPolicy + "eth0")
	h.expectDelivered("192.0.2.1", 10)
}
