package loader

import (
	"io"
	"net"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

// TCP keeps what a program writes in pages, apart from the headers, so TC cannot read it in place.
func TestPayloadMatchesOutsideTheLinearArea(t *testing.T) {
	each(t, []place{atEgress}, testnet.Options{}, func(r *rig) {
		a := r.attach(`name: other, exempt: true, match: {payload: "2:77656972206f7468657273"}`,
			`name: same, exempt: true, match: {payload: "2:77656972206d617463686573"}`)
		var listener net.Listener
		r.check(r.to.Do(func() (err error) {
			listener, err = net.Listen("tcp", r.to.Addr4.String()+":9")
			return err
		}))
		defer listener.Close()
		const message = "a weir matches this"
		r.check(r.from.Do(func() error {
			conn, err := net.Dial("tcp", listener.Addr().String())
			if err == nil {
				defer conn.Close()
				_, err = io.WriteString(conn, message)
			}
			return err
		}))
		conn, err := listener.Accept()
		r.check(err)
		defer conn.Close()
		got, err := io.ReadAll(conn)
		r.check(err)
		equal(r, "message", string(got), message)
		rules := r.stats(a).Rules
		equal(r, "packets with other bytes", rules[0].Matched.Packets, 0)
		equal(r, "a packet had the pattern", rules[1].Matched.Packets > 0, true)
	})
}
