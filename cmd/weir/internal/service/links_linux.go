package service

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/loader"
)

// A linkWatch says when an interface may have come, gone or changed.
type linkWatch struct {
	socket *nl.NetlinkSocket
	// changed holds one signal for any number of events.
	changed chan struct{}

	mu sync.Mutex
	// touched has the index of each interface that has had an event since takeTouched.
	touched map[int]bool
	// lost says that touched is not complete.
	lost bool
}

func subscribeToLinks() (*linkWatch, error) {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
	if err != nil {
		return nil, fmt.Errorf("watch interfaces: %w", err)
	}
	return &linkWatch{socket: socket, changed: make(chan struct{}, 1), touched: map[int]bool{}}, nil
}

// relay runs until the socket is closed.
func (w *linkWatch) relay() {
	for {
		// ENOBUFS says that events were lost, which is news too. The socket goes on working.
		messages, _, err := w.socket.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		w.mu.Lock()
		w.lost = w.lost || err != nil
		for _, message := range messages {
			if len(message.Data) >= unix.SizeofIfInfomsg {
				w.touched[int(nl.DeserializeIfInfomsg(message.Data).Index)] = true
			}
		}
		w.mu.Unlock()
		signalOnce(w.changed)
	}
}

func (w *linkWatch) takeTouched() (indexes map[int]bool, complete bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	indexes, w.touched = w.touched, map[int]bool{}
	complete, w.lost = !w.lost, false
	return indexes, complete
}

// listLinks returns the interfaces that still have one of the indexes or, with nil, all.
func listLinks(indexes map[int]bool) (links []net.Interface, err error) {
	if indexes == nil {
		return net.Interfaces()
	}
	for index := range indexes {
		link, err := netlink.LinkByIndex(index)
		if errors.As(err, new(netlink.LinkNotFoundError)) {
			continue
		} else if err != nil {
			return nil, err
		}
		links = append(links, net.Interface{Index: index, Name: link.Attrs().Name, Flags: link.Attrs().Flags})
	}
	return links, nil
}

// linkHasName accepts only the interface's own name, since that is what the loader is given.
func linkHasName(index int, name string) bool {
	now, err := linkName(index)
	return err == nil && now == name
}

func linkName(index int) (string, error) {
	link, err := netlink.LinkByIndex(index)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return "", loader.ErrNoInterface
	} else if err != nil {
		return "", fmt.Errorf("look the interface up: %w", err)
	}
	return link.Attrs().Name, nil
}

// linkIsGone explains a failure: the kernel has many errors for an interface that is
// deleted halfway through a change.
func linkIsGone(index int) bool {
	_, err := linkName(index)
	return errors.Is(err, loader.ErrNoInterface)
}
