//go:build linux

package main

import (
	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

// newLink gives a contender a veth pair and namespaces of its own.
func (r *race) newLink() (*testnet.Pair, error) {
	pair, err := testnet.NewPair(testnet.Options{})
	if err == nil {
		r.atEnd(pair.Close)
	}
	return pair, err
}

var (
	atXDP = loader.Options{Hook: loader.XDP}
	atTC  = loader.Options{Hook: loader.TC}
)

// attachWeir attaches a policy as the weir command would.
func (r *race) attachWeir(pair *testnet.Pair, o loader.Options, makePolicy policyMaker) (attachment *loader.Attachment, err error) {
	policy, err := makePolicy(r.workload)
	if err != nil {
		return nil, err
	}
	err = pair.Host.Do(func() (err error) {
		attachment, err = loader.Attach(testnet.Device, policy, o)
		return err
	})
	if err == nil {
		r.atEnd(func() { _ = attachment.Close() })
	}
	return attachment, err
}
