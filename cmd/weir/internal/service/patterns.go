package service

import (
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
)

// maxNameBytes is Linux's limit on an interface's name.
const maxNameBytes = 15

// Patterns select interfaces by name or by glob.
type Patterns struct{ names, globs []string }

// ParsePatterns refuses what could never match an interface.
func ParsePatterns(args []string) (Patterns, error) {
	var p Patterns
	for _, arg := range args {
		if err := p.add(arg); err != nil {
			return p, err
		}
	}
	return p, nil
}

func (p *Patterns) add(arg string) error {
	// path.Match negates with ^ only, and the shell's ! is what people type.
	glob := strings.ReplaceAll(arg, "[!", "[^")
	_, malformed := path.Match(glob, "")
	isGlob := IsGlob(arg)
	switch {
	case arg == "" || strings.ContainsAny(arg, "/, \t\n") || !isGlob && len(arg) > maxNameBytes:
		return fmt.Errorf("%q is no interface name: give each name or glob as its own argument, such as eth0 'veth*'", arg)
	case !isGlob:
		p.names = append(p.names, arg)
	case malformed != nil:
		return fmt.Errorf("%q is no glob: use *, ? and ranges such as [0-3]", arg)
	default:
		p.globs = append(p.globs, glob)
	}
	return nil
}

// String lists the names and globs, in one order however they were given.
func (p Patterns) String() string { return strings.Join(p.all(), ",") }

func (p Patterns) all() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.names, p.globs))))
}

// shadows returns a name or glob of later's that can select nothing which p does not, or "".
func (p Patterns) shadows(later Patterns) string {
	for _, name := range later.names {
		if slices.Contains(p.names, name) || name != "lo" && p.globsMatch(name) {
			return name
		}
	}
	for _, glob := range later.globs {
		covers := func(own string) bool {
			prefix, open := strings.CutSuffix(own, "*")
			return own == glob || open && !strings.ContainsAny(prefix, `*?[\`) && strings.HasPrefix(glob, prefix)
		}
		if slices.ContainsFunc(p.globs, covers) {
			return glob
		}
	}
	return ""
}

// selects keeps loopback out of globs: '*' should not throttle a host's talk with itself.
func (p Patterns) selects(link net.Interface) bool {
	if slices.Contains(p.names, link.Name) {
		return true
	}
	return link.Flags&net.FlagLoopback == 0 && p.globsMatch(link.Name)
}

func (p Patterns) globsMatch(name string) bool {
	return slices.ContainsFunc(p.globs, func(glob string) bool {
		matched, _ := path.Match(glob, name) // ParsePatterns has seen the syntax.
		return matched
	})
}
