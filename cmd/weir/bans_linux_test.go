//go:build !guest

package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestBanOutlastsTheReloadOfAnUnrelatedList(t *testing.T) {
	h := newHost(t)
	h.save("office.txt", "10.9.0.1\n")
	h.save("policy.yaml", "rules: [{name: office, match: {src: '@office.txt'}, block: true}]\n")
	h.start(runPolicy + "eth0")
	h.sh("weir ban eth0 10.1.0.1; weir ban eth0 10.1.0.2 --confirm 1h")
	t.Cleanup(func() { _ = h.Host.Run(exec.Command("weir", "confirm", "eth0")) })
	h.save("office.txt", "10.9.0.2\n")
	h.expectOutput("weir show eth0", "10.9.0.2")
	h.expectDelivered("10.1.0.1", 0)
	h.expectDelivered("10.9.0.1", 50)
	h.expectMetric(`weir_banned_packets_total{direction="ingress",interface="eth0"}`, 50)
	// A reload calls off the rollback of a policy, but not that of a ban.
	h.expectOutput("weir status eth0", "the last ban with --confirm will be undone")
}

// fail2ban gets a configuration, a log and a socket of its own, and nothing from /etc.
func TestFail2banBansAndUnbans(t *testing.T) {
	testnet.RequirePrograms(t, "fail2ban-server")
	h := newHost(t)
	action, err := os.ReadFile("../../deploy/fail2ban/weir.conf")
	h.must(err)
	h.sh("mkdir action.d filter.d; touch logins.log; weir attach eth0 --per src --rate 1000pps")
	h.save("action.d/weir.conf", string(action))
	h.save("filter.d/logins.conf", "[Definition]\nfailregex = wrong password from <ADDR>$\n")
	h.save("fail2ban.conf", strings.ReplaceAll(`[Definition]
loglevel = INFO
logtarget = STDERR
syslogsocket = auto
allowipv6 = yes
socket = DIR/socket
pidfile = DIR/pid
dbfile = None
`, "DIR", h.dir))
	h.save("jail.conf", `[logins]
enabled = true
backend = polling
usedns = no
ignoreself = false
filter = logins
maxretry = 2
bantime = 1h
action = weir[interface=eth0]
logpath = `+filepath.Join(h.dir, "logins.log")+"\n")
	d := h.launch("fail2ban-server -f -c " + h.dir + " start")
	d.expectLog("Jail 'logins' started", 1)

	now := time.Now().Format(time.DateTime)
	h.sh("for from in 10.1.0.1 10.1.0.1 10.1.0.2 2001:db8::7 2001:db8::7; do echo " + now + " wrong password from $from; done >>logins.log")
	h.expectOutput("weir bans eth0", "10.1.0.1\n2001:db8::7\n")
	h.expectDelivered("10.1.0.1", 0)
	h.expectDelivered("10.1.0.2", 50)

	h.sh("fail2ban-client -c " + h.dir + " unban 10.1.0.1")
	h.eventually("the ban to end", func() bool { return h.sh("weir bans eth0") == "2001:db8::7\n" })
	h.expectDelivered("10.1.0.1", 50)
	d.stop(syscall.SIGTERM)
	if left := h.sh("weir bans eth0"); left != "" {
		t.Errorf("fail2ban has stopped, and left %q", left)
	}
}
