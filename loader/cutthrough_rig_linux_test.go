package loader

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
)

// A lineRig is a rig whose host is the box of a Line.
type lineRig struct {
	*rig
	*testnet.Line
}

var cutThrough = Options{Hook: XDP, CutThrough: true}

// letAll passes whatever a test can send.
const letAll = "name: all, per: src, rate: 10000000pps, max-flows: 64"

func newLineRig(t *testing.T) *lineRig {
	line := testnet.NewLine(t)
	t.Parallel()
	return rigOn(t, line)
}

func rigOn(t *testing.T, line *testnet.Line) *lineRig {
	return &lineRig{&rig{T: t, Pair: &testnet.Pair{Host: line.Box}, place: atXDP, from: &line.Home, to: &line.World}, line}
}

func (r *lineRig) cut(port string, rules ...string) *Attachment {
	r.Helper()
	a, err := r.tryAttach(port, policyOf(rules...), cutThrough)
	r.check(err)
	return a
}

func (r *lineRig) cutStats(a *Attachment) CutThroughStats {
	r.Helper()
	stats, err := a.CutThroughStats()
	r.check(err)
	if stats == nil {
		r.Fatal("the attachment has no cut-through")
	}
	return *stats
}

// run runs commands, which semicolons divide, without a shell: the guest's would prefer its own ip and tc.
func (r *lineRig) run(end *testnet.End, commands string) {
	r.Helper()
	for command := range strings.SplitSeq(commands, "; ") {
		var out strings.Builder
		words := strings.Fields(command)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stdout, cmd.Stderr = &out, &out
		if err := end.Run(cmd); err != nil {
			r.Fatalf("%s: %v: %s", command, err, &out)
		}
	}
}

func (r *lineRig) connect(from, to *testnet.End, destination netip.Addr) (in, out *net.UDPConn) {
	r.Helper()
	r.check(to.Do(func() (err error) {
		in, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(destination, 0)))
		return err
	}))
	r.Cleanup(func() { _ = in.Close() })
	r.check(from.Do(func() (err error) {
		out, err = net.DialUDP("udp", nil, in.LocalAddr().(*net.UDPAddr))
		return err
	}))
	r.Cleanup(func() { _ = out.Close() })
	return in, out
}

// carries sends numbered datagrams, which must all arrive, and in order. So few are under way that no ring overflows.
func (r *lineRig) carries(from, to *testnet.End, destination netip.Addr, datagrams int) {
	r.Helper()
	const window = 32
	in, out := r.connect(from, to, destination)
	r.check(in.SetReadDeadline(time.Now().Add(time.Minute)))
	payload := make([]byte, 72)
	for sent, arrived := 0, 0; arrived < datagrams; {
		// The first goes alone, since it may have to wait for ARP.
		for end := min(sent+window, max(2*sent, 1), datagrams); sent < end; sent++ {
			binary.BigEndian.PutUint32(payload, uint32(sent))
			_, err := out.Write(payload)
			r.check(err)
		}
		for ; arrived < sent; arrived++ {
			_, err := in.Read(payload)
			if got := int(binary.BigEndian.Uint32(payload)); err != nil || got != arrived {
				r.Fatalf("waiting for datagram %d to %v: got %d, %v", arrived, destination, got, err)
			}
		}
	}
}

// goes sends datagrams from home to the world, and checks which way they take.
func (r *lineRig) goes(a *Attachment, way string) {
	r.Helper()
	before := r.cutStats(a).Sent.Packets
	r.carries(&r.Home, &r.World, r.World.Addr4, 10)
	ways := map[uint64]string{0: "by the bridge", 10: "straight"}
	equal(r.rig, "the datagrams go", ways[r.cutStats(a).Sent.Packets-before], way)
}

// echoesByTCP has the world send back what home sends it.
func (r *lineRig) echoesByTCP(world netip.Addr, size int) {
	r.Helper()
	var listener net.Listener
	var conn net.Conn
	r.check(r.World.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(world, 0).String())
		return err
	}))
	defer listener.Close()
	go func() {
		if peer, err := listener.Accept(); err == nil {
			defer peer.Close()
			_, _ = io.CopyN(peer, peer, int64(size))
		}
	}()
	r.check(r.Home.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp", listener.Addr().String(), time.Minute)
		return err
	}))
	defer conn.Close()
	r.check(conn.SetDeadline(time.Now().Add(2 * time.Minute)))
	data := make([]byte, size)
	_, _ = rand.Read(data)
	go func() { _, _ = conn.Write(data) }()
	echo, err := io.ReadAll(conn)
	if err != nil || !bytes.Equal(echo, data) {
		r.Fatalf("%d of %d bytes came back from %v: %v", len(echo), size, world, err)
	}
}

// carriesEverything tries both families between the two sides, and between each and the box. Nobody knows an address at first.
func (r *lineRig) carriesEverything(lan, wan *Attachment) {
	r.Helper()
	datagrams := scaled(2000, 200)
	for _, way := range []struct {
		a        *Attachment
		from, to *testnet.End
	}{{lan, &r.Home, &r.World}, {wan, &r.World, &r.Home}} {
		before := r.cutStats(way.a).Sent
		r.carries(way.from, way.to, way.to.Addr4, datagrams)
		r.carries(way.from, way.to, way.to.Addr6, datagrams)
		for _, address := range []netip.Addr{r.Box.Addr4, r.Box.Addr6} {
			r.carries(way.from, &r.Box, address, 10)
		}
		r.carries(&r.Box, way.to, way.to.Addr4, 10)
		r.carries(&r.Box, way.to, way.to.Addr6, 10)
		after := r.cutStats(way.a)
		equal(r.rig, "packets that cut through", after.Sent.Packets-before.Packets, uint64(2*datagrams))
		equal(r.rig, "their bytes", after.Sent.Bytes-before.Bytes, uint64((100+120)*datagrams))
		equal(r.rig, "lost", after.Lost, 0)
	}
	size := scaled(4<<20, 256<<10)
	r.echoesByTCP(r.World.Addr4, size)
	r.echoesByTCP(r.World.Addr6, size)
	for _, a := range []*Attachment{lan, wan} {
		if sent := r.cutStats(a).Sent; sent.Bytes < uint64(2*size) {
			r.Errorf("only %+v cut through, of two streams of %d bytes", sent, size)
		}
		r.warned(a)
	}
}

// A tap sends raw frames from home, and receives them in the world.
type tap struct {
	*lineRig
	in, out *testnet.PacketSocket
}

var (
	stationAtHome = []byte{2, 0, 0, 0, 0, 0xa1}
	stationAbroad = []byte{2, 0, 0, 0, 0, 0xb2}
	// udpPacket goes from 10.9.0.1 to 10.9.0.2, which nobody has.
	udpPacket = slices.Concat([]byte{0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0x66, 0xab, 10, 9, 0, 1, 10, 9, 0, 2, 0, 9, 0, 9, 0, 26},
		make([]byte, 20))
	ipv4Frame = slices.Concat([]byte{8, 0}, udpPacket)
)

func (r *lineRig) newTap() tap {
	return tap{r, r.packetSocket(r.Home.Namespace, testnet.Device, 0), r.packetSocket(r.World.Namespace, testnet.Device, unix.ETH_P_ALL)}
}

// arrives reports whether a frame does. One that is not IP follows it, and cannot overtake it.
func (t tap) arrives(frame []byte) (arrived bool) {
	t.Helper()
	last := slices.Concat(stationAbroad, stationAtHome, []byte{0x88, 0xb5}, make([]byte, 46))
	t.check(errors.Join(t.in.Send(frame), t.in.Send(last)))
	t.check(unix.SetsockoptTimeval(t.out.FD(), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60}))
	for buffer := make([]byte, 2000); ; {
		n, err := unix.Read(t.out.FD(), buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		t.check(err)
		if bytes.Equal(buffer[:n], last) {
			return arrived
		}
		// The receiver takes the outer tag off, and so is compared by the ends.
		arrived = arrived || n >= len(frame)-4 && bytes.Equal(buffer[:12], frame[:12]) && bytes.HasSuffix(frame, buffer[12:n])
	}
}
