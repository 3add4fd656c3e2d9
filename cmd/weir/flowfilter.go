package main

import (
	"slices"
	"strings"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A flowFilter is the --flow of weir flows. Without any it takes every flow.
type flowFilter []func(policer.FlowStats) bool

func (f flowFilter) takes(stats policer.FlowStats) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(takes func(policer.FlowStats) bool) bool { return takes(stats) })
}

// add takes an address, a prefix, the name of a flow, or that of a group.
func (f *flowFilter) add(a *loader.Attachment, name string) error {
	var named policer.Flow
	bare := !strings.Contains(name, "=")
	switch err := named.UnmarshalText([]byte(name)); {
	case err == nil && (!bare || named.Fields == policer.PerAll):
		bare = false
	case !bare:
		return err
	case named.UnmarshalText([]byte("src="+name)) != nil:
		if named.UnmarshalText([]byte("group="+name)) != nil {
			return usageErrorf("--flow %q is no address and no name: give an address, or a flow as `weir flows` prints it", name)
		}
		bare = false
	}
	named.Src, named.Dst = packet.Unmap(named.Src), packet.Unmap(named.Dst)
	isNamed := func(flow policer.Flow) bool {
		if bare {
			return flow.Src.Overlaps(named.Src) || flow.Dst.Overlaps(named.Src)
		}
		if flow.Src.Overlaps(named.Src) {
			flow.Src = named.Src
		}
		if flow.Dst.Overlaps(named.Dst) {
			flow.Dst = named.Dst
		}
		return flow == named
	}
	*f = append(*f, func(s policer.FlowStats) bool { return isNamed(s.Flow) })

	// A member of a group is counted under the group's name.
	prefix := named.Src
	if !prefix.IsValid() {
		if prefix = named.Dst; !prefix.IsValid() {
			return nil
		}
	}
	explanation, err := a.Explain(prefix.Addr())
	for _, e := range explanation.Flows {
		if e.Group != "" && isNamed(e.Flow) {
			*f = append(*f, func(s policer.FlowStats) bool { return s.Rule == e.Rule && s.Flow.Group == e.Group })
		}
	}
	return err
}
