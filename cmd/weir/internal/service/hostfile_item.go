package service

import (
	"errors"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/loader"
)

// duty reads one item of a host file.
func (h *hostParser) duty(item *yaml.Node) (d Duty, err error) {
	keys := []string{"interfaces", "policy", "direction", "hook", "together"}
	values, err := h.mapping(item, exampleDuty, keys...)
	if err != nil {
		return d, err
	}
	if values["interfaces"] == nil || values["policy"] == nil {
		return d, h.errorf(item, "an item needs interfaces and a policy, like %s", exampleDuty)
	}
	for _, key := range keys {
		value := values[key]
		if value == nil {
			continue
		}
		list := []*yaml.Node{value}
		if key == "interfaces" && value.Kind == yaml.SequenceNode && len(value.Content) > 0 {
			list = value.Content
		}
		for _, n := range list {
			if err := h.set(&d, key, resolveAlias(n)); err != nil {
				return d, h.errorf(n, "%s: %w", key, err)
			}
		}
	}
	if d.Hook == loader.XDP && d.Direction == loader.Egress {
		return d, h.errorf(values["hook"], "XDP sees only ingress: for egress, use hook: tc")
	}
	return d, nil
}

func (h *hostParser) set(d *Duty, key string, n *yaml.Node) error {
	text := strings.TrimSpace(n.Value)
	switch {
	case n.Kind != yaml.ScalarNode && key == "policy":
		return errors.New("give the name of a policy file, and put the rules there")
	case n.Kind != yaml.ScalarNode && len(n.Content) > 0:
		return errors.New("give one plain value here")
	case text == "" || n.Tag == "!!null":
		return errors.New("it has no value")
	}
	switch key {
	case "interfaces":
		if h.patterns++; h.patterns > maxPatterns {
			return errors.New("a host file has at most 10,000 names and globs")
		}
		if strings.ContainsAny(text, ", ") {
			return errors.New(`give several as a list, like [eth0, "veth*"]`)
		}
		return d.Interfaces.add(text)
	case "policy":
		if d.PolicyFile = filepath.Clean(text); !filepath.IsAbs(text) {
			d.PolicyFile = filepath.Join(filepath.Dir(h.path), text)
		}
	case "direction":
		return d.Direction.UnmarshalText([]byte(text))
	case "hook":
		return d.Hook.UnmarshalText([]byte(text))
	case "together":
		if n.Decode(&d.Together) != nil {
			return errors.New("give true or false")
		}
	}
	return nil
}
