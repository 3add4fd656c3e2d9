package testnet

import (
	"bytes"
	"context"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDatagramsCrossAPairFromAnySource(t *testing.T) {
	for name, o := range map[string]Options{"veth": {IPv6: true}, "tun": {Tun: true, IPv6: true}} {
		t.Run(name, func(t *testing.T) {
			p := New(t, o)
			for source, host := range map[string]netip.Addr{"192.0.2.7:4000": p.Host.Addr4, "[2001:db8::7]:4000": p.Host.Addr6} {
				from, to := netip.MustParseAddrPort(source), netip.AddrPortFrom(host, 9)
				r, err := p.Host.NewReceiver(to)
				check(t, err)
				defer r.Close()
				s, err := p.Peer.NewSender(from, to)
				check(t, err)
				defer s.Close()
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				check(t, s.Send(1))
				sent, err := s.Pace(ctx, 1000)
				check(t, err)
				got, err := r.Drain()
				check(t, err)
				if len(got) != 1+sent.Packets || got[0].From != from || got[0].PayloadBytes != 72 || time.Since(got[0].Time) > time.Minute {
					t.Errorf("sent %d from %v, got %d: %v", 1+sent.Packets, from, len(got), got[:min(1, len(got))])
				}
			}
		})
	}
}

func TestAPairCarriesOnlyWhatIsSent(t *testing.T) {
	p := New(t, Options{})
	in, err := p.Host.NewPacketSocket(Device, unix.ETH_P_ALL)
	check(t, err)
	defer in.Close()
	out, err := p.Peer.NewPacketSocket(Device, 0)
	check(t, err)
	defer out.Close()
	frame := bytes.Repeat([]byte{0x88}, 100)
	check(t, out.Send(frame))
	check(t, out.SendByRing(frame))
	got, err := in.Drain()
	check(t, err)
	if !slices.EqualFunc(got, [][]byte{frame, frame}, bytes.Equal) {
		t.Errorf("got %x", got)
	}
}

func TestCommandsRunInside(t *testing.T) {
	p := New(t, Options{})
	var inside string
	check(t, p.Host.Do(func() (err error) {
		inside, err = os.Readlink("/proc/thread-self/ns/net")
		return err
	}))
	outside, err := os.Readlink("/proc/thread-self/ns/net")
	check(t, err)
	var out bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "readlink", "/proc/self/ns/net")
	cmd.Stdout = &out
	check(t, p.Host.Run(cmd))
	if out.String() != inside+"\n" || inside == outside {
		t.Errorf("the command ran in %q, Do in %q and the test in %q", &out, inside, outside)
	}
}
