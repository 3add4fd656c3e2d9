package loader

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/kernel/bpferr"
	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/internal/store"
)

// Open returns a handle on the policy that runs on the interface named dev, or ErrNotAttached.
func Open(dev string, d Direction) (*Attachment, error) {
	a, err := newAttachment(dev, d)
	if err != nil {
		return nil, err
	}
	return a.ifAttached()
}

// List returns a handle on each policy in the network namespace, by interface index and with
// ingress first. Interfaces that are together have one handle. The caller closes them.
func List() ([]*Attachment, error) {
	if err := bpferr.CheckPrivileges(); err != nil {
		return nil, err
	}
	links, err := hooks.Retry(netlink.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list interfaces: %w", err)
	}
	slices.SortFunc(links, func(a, b netlink.Link) int { return a.Attrs().Index - b.Attrs().Index })
	var all []*Attachment
	listed := [...]map[string]bool{Ingress: {}, Egress: {}}
	for _, link := range links {
		for _, d := range []Direction{Ingress, Egress} {
			if listed[d][link.Attrs().Name] {
				continue
			}
			a, err := handleOn(link.Attrs().Name, link.Attrs().Index, d)
			if err == nil {
				a, err = a.ifAttached()
			}
			switch {
			case err == nil:
				all = append(all, a)
				if a.Together() {
					// After an error the team is only listed again, under its next interface.
					names, _ := a.Interfaces()
					for _, name := range names {
						listed[d][name] = true
					}
				}
			case !errors.Is(err, ErrNotAttached):
				for _, a := range all {
					_ = a.Close()
				}
				return nil, err
			}
		}
	}
	return all, nil
}

func newAttachment(dev string, d Direction) (*Attachment, error) {
	if d > Egress {
		return nil, fmt.Errorf("no such direction: %v", d)
	}
	if err := bpferr.CheckPrivileges(); err != nil {
		return nil, err
	}
	index, err := hooks.IndexOf(dev)
	if err != nil {
		return nil, err
	}
	return handleOn(dev, index, d)
}

func handleOn(name string, index int, d Direction) (*Attachment, error) {
	namespace, err := threadNamespace()
	if err != nil {
		return nil, err
	}
	return &Attachment{
		name: name, index: index, direction: d, host: thisHost(), namespace: namespace, databases: map[string]*store.DB{},
	}, nil
}

// ifAttached returns the handle if a policy runs there, and otherwise closes it.
func (a *Attachment) ifAttached() (*Attachment, error) {
	if err := a.read(func(dev *device, _ *running) error {
		_, err := a.recognize(dev)
		return err
	}); err != nil {
		_ = a.Close()
		return nil, err
	}
	return a, nil
}
