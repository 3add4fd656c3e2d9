#!/bin/bash
# Takes the .deb and its unit through their life under a real systemd, in a container.
# It needs root, and leaves this machine as it was. Usage: test.sh NEW.deb RELEASED.deb
set -euo pipefail

fail() {
	echo "test-systemd: $*" >&2
	exit 1
}

[ $UID = 0 ] || fail "needs root, to make a container and to attach"
[ -n "${WEIR_OWN_MOUNTS-}" ] || WEIR_OWN_MOUNTS=yes exec unshare --mount "$0" "$@"
source "$(dirname "$0")/container.sh"
trap '[ $? = 0 ] || show_logs >&2 || true; remove_root' EXIT
make_root
cp "$1" "$root/new.deb"
cp "$2" "$root/released.deb"

# expect takes the output that is wanted, and a command to run in the container.
expect() {
	local got
	got=$(inside "${@:2}") || true
	[ "$got" = "$1" ] || fail "${*:2} printed \"$got\", want \"$1\""
}

# Other packages' triggers, such as the index of manuals, would take most of the test's time.
package() { inside dpkg --no-triggers "$@" >/dev/null; }
main_pid() { inside systemctl show --property MainPID --value weir; }
status() { inside weir status --json | tr -d ' \n'; }
expect_detached() { [ "$(status)" = '[]' ] || fail "weir is still attached: $(status)"; }

# Each flow passes 10 packets, and then no more.
write_policy() { echo "rules: [{name: $1, match: {proto: udp}, per: src, rate: 1/day, burst: 10}]" >"$root/etc/weir/policy.yaml"; }
has_rule() { status | grep "\"name\":\"$1\""; }
reloads() { inside journalctl --unit weir | grep -c msg=reloaded || true; }
reloaded_since() { [ "$(reloads)" -gt "$1" ]; }

add_link() {
	inside sh -ec 'ip link add eth0 type veth peer name peer0
		ip address add 192.0.2.1/24 dev peer0
		ip link set eth0 up
		ip link set peer0 up
		ip neighbour add 192.0.2.2 lladdr 02:00:00:00:00:02 dev peer0'
}

# send_and_count sends 50 packets, and takes the number that should then have been dropped in all.
send_and_count() {
	inside bash -c 'for _ in {1..50}; do echo packet >/dev/udp/192.0.2.2/9; done'
	eventually "$1 dropped packets" has_dropped "$1"
}
has_dropped() { status | grep "\"dropped\":{\"packets\":$1,"; }

# expect_metric takes the port, and a pattern for a whole line.
expect_metric() {
	inside bash -c "exec 3<>/dev/tcp/127.0.0.1/$1; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3" |
		grep -x "$2" >/dev/null || fail "the metrics lack $2"
}

# expect_replaced runs a command that must give the service a new process.
expect_replaced() {
	local before
	before=$(main_pid)
	"$@"
	expect active systemctl is-active weir
	[ "$(main_pid)" != "$before" ] || fail "$* did not restart the service"
}

echo "== installing neither enables nor starts"
boot
add_link
package --install /new.deb
expect disabled systemctl is-enabled weir
expect inactive systemctl is-active weir
write_policy first
echo 'WEIR_ARGS="eth0 --metrics 127.0.0.1:9477"' >"$root/etc/weir/run.env"
package --install /new.deb
expect inactive systemctl is-active weir

echo "== start"
inside systemctl start weir
send_and_count 40
expect_metric 9477 'weir_rule_flows{.*} 1'

echo "== restart keeps the flow and the counters, and so does a crash"
expect_replaced inside systemctl restart weir
send_and_count 90
inside systemctl kill --signal KILL weir
send_and_count 140
restarted() { [ "$(inside systemctl show --property NRestarts --value weir)" = "$1" ] && inside systemctl is-active weir; }
eventually "systemd to restart the service" restarted 1

echo "== a fatal error in the Go runtime is restarted too"
inside systemctl kill --signal SEGV weir
eventually "systemd to restart the service again" restarted 2

echo "== reload"
pid=$(main_pid) before=$(reloads)
inside systemctl reload weir
eventually "the reload in the journal" reloaded_since "$before"
echo 'rules: [{rate: fast}]' >"$root/etc/weir/policy.yaml"
! inside systemctl reload weir 2>/dev/null || fail "a wrong policy reloaded"
send_and_count 190
write_policy second
inside systemctl reload weir
eventually "the new policy" has_rule second
[ "$(main_pid)" = "$pid" ] || fail "a reload replaced the process"

echo "== stop"
inside systemctl stop weir
expect success systemctl show --property Result --value weir
expect_detached

echo "== with only policy.yaml and run.env, a wrong policy starts in its last good form"
echo 'rules: [{rate: fast}]' >"$root/etc/weir/policy.yaml"
inside systemctl start weir
has_rule second >/dev/null || fail "the last good policy does not run"
inside systemctl stop weir

echo "== without one it fails the start, which is not tried again"
rm "$root"/var/lib/weir/weir.db*
! inside systemctl start weir 2>/dev/null || fail "a wrong policy started"
expect failed systemctl is-active weir
write_policy first

echo "== an upgrade from the release keeps the service enabled, and starts the tables afresh"
package --purge weir
package --install /released.deb
inside systemctl enable --quiet --now weir
send_and_count 40
expect_replaced package --install /new.deb
expect enabled systemctl is-enabled weir
inside journalctl --unit weir | grep 'start afresh' >/dev/null || fail "the log does not say that the tables start afresh"
send_and_count 40

echo "== the service starts at boot, and takes an interface that comes later"
halt
boot
expect active systemctl is-active weir
add_link
eventually "the policy on the new interface" has_rule first
send_and_count 40

echo "== with weir.yaml, a restart serves the whole host, and keeps the flow"
cat >"$root/etc/weir/weir.yaml" <<END
attach:
  - {interfaces: [eth*], policy: policy.yaml, together: true}
  - {interfaces: [eth*], direction: egress, policy: policy.yaml}
END
echo 'WEIR_HOST_ARGS="--metrics 127.0.0.1:9478"' >>"$root/etc/weir/run.env"
expect_replaced inside systemctl restart weir
send_and_count 90
expect_metric 9478 'weir_attached{direction="egress",interface="eth0"} 1'
inside systemctl reload weir

echo "== a reboot brings back the bans, the live changes, and the last good form of a wrong policy"
inside weir ban eth0 203.0.113.9 >/dev/null
inside weir set eth0 first --flow 203.0.113.8 --block >/dev/null
echo 'rules: [{rate: fast}]' >"$root/etc/weir/policy.yaml"
! inside systemctl reload weir 2>/dev/null || fail "a wrong policy reloaded"
halt
boot
expect active systemctl is-active weir
add_link
has_ban() { inside weir bans eth0 | grep 203.0.113.9; }
eventually "the ban" has_ban
inside weir show eth0 | grep 203.0.113.8 >/dev/null || fail "the live change is lost"
send_and_count 40
expect_metric 9478 'weir_file_restored{file="/etc/weir/policy.yaml"} 1'

echo "== weir.yaml needs no run.env"
mv "$root"/etc/weir/run.env{,.off}
expect_replaced inside systemctl restart weir
mv "$root"/etc/weir/run.env{.off,}

echo "== removing stops and disables, and purging leaves only the operator's files"
package --remove weir
expect inactive systemctl is-active weir
package --install /new.deb
expect disabled systemctl is-enabled weir
expect_detached
package --purge weir
expect '' find /etc/systemd /var/lib/systemd -name 'weir*'
expect '' find /var/lib -maxdepth 1 -name weir
expect $'policy.yaml\nrun.env\nweir.yaml' ls /etc/weir
echo "== the unit works under systemd"
