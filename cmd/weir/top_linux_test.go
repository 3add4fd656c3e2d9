//go:build !guest

package main_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestTopShowsLiveTrafficInATerminal(t *testing.T) {
	h := newHost(t)
	testnet.RequirePrograms(t, "tmux")
	h.save("policy.yaml", tenPackets("clients"))
	h.sh("weir attach eth0 -f policy.yaml; weir attach eth0 --egress --per all --rate 1mbit")
	if out, status := h.try("weir top"); status != 2 || !strings.Contains(out, "needs a terminal") {
		t.Errorf("into a pipe: exit status %d\n%s", status, out)
	}

	const tmux = "tmux -u -f /dev/null -S tmux.socket "
	h.sh(tmux + `new-session -d -x 80 -y 24 'timeout --foreground 120 weir top; echo "exit status $?"; sleep 60'`)
	defer h.try(tmux + "kill-server")
	sender := h.sender("192.0.2.7")
	defer sender.Close()
	expect := func(pattern string) {
		t.Helper()
		h.eventually(pattern+" on the screen", func() bool {
			h.must(sender.Send(20))
			return regexp.MustCompile(pattern).MatchString(h.sh(tmux + "capture-pane -p"))
		})
	}
	expect(`(?s)eth0 ingress.*clients +[1-9][\d.]* k?pps +0 pps .* dropped +\S*[▁-█].*pps +src=192\.0\.2\.7`)
	h.sh(tmux + "send-keys Tab")
	expect(`(?s)eth0 egress.*default .*bit/s`)
	h.sh("weir detach eth0")
	expect("no policy is attached")
	h.sh(tmux + "send-keys q")
	expect("exit status 0")
}
