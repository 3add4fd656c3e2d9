package service

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A linkWatch says when an interface may have come, gone or changed.
type linkWatch struct {
	socket *nl.NetlinkSocket
	// changed holds one signal for any number of events.
	changed chan struct{}
}

func subscribeToLinks() (*linkWatch, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
	if err != nil {
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	return &linkWatch{socket, make(chan struct{}, 1)}, nil
}

// relay runs until the socket is closed.
func (w *linkWatch) relay() {
	for {
		// ENOBUFS says that events were lost, which is news too. The socket goes on working.
		if _, _, err := w.socket.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		select {
		case w.changed <- struct{}{}:
		default:
		}
	}
}

// linkIsGone explains a failure: the kernel has many errors for an interface that is
// deleted halfway through a change.
func linkIsGone(index int) bool {
	_, err := netlink.LinkByIndex(index)
	return errors.As(err, new(netlink.LinkNotFoundError))
}
