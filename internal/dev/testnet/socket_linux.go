package testnet

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// bufferBytes holds some hundred thousand packets, so that a test can send first and read later.
	bufferBytes = 256 << 20
	// quietTime is how long a socket must be silent before everything counts as arrived.
	quietTime = 100 * time.Millisecond
)

// A socket is a blocking socket inside a namespace.
type socket struct{ fd int }

func (n *Namespace) socket(domain, kind int) (s socket, err error) {
	err = n.Do(func() (err error) {
		s.fd, err = unix.Socket(domain, kind|unix.SOCK_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return s, fmt.Errorf("open a socket: %w", err)
	}
	return s, s.closeOnError(
		s.SetOption(unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bufferBytes),
		s.SetOption(unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, bufferBytes),
	)
}

// FD returns the socket's descriptor.
func (s socket) FD() int { return s.fd }

// SetOption sets an integer socket option.
func (s socket) SetOption(level, option, value int) error {
	return unix.SetsockoptInt(s.fd, level, option, value)
}

// Close closes the socket.
func (s socket) Close() { _ = unix.Close(s.fd) }

// closeOnError takes the results of the steps that set the socket up.
func (s socket) closeOnError(steps ...error) error {
	err := errors.Join(steps...)
	if err != nil {
		s.Close()
		return fmt.Errorf("set up a socket: %w", err)
	}
	return nil
}

// drain calls read for each packet until none has come for quietTime.
func (s socket) drain(read func() error) error {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLIN}}, int(quietTime.Milliseconds()))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil || ready == 0 {
			return err
		}
		if err := read(); err != nil {
			return err
		}
	}
}

func family(a netip.Addr) int {
	if a.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func sockaddr(a netip.AddrPort) unix.Sockaddr {
	if a.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
	}
	return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port())}
}
