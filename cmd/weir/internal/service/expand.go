package service

import (
	"net"
	"slices"
	"strings"
)

// IsGlob reports whether an argument is a glob, and not just a name.
func IsGlob(arg string) bool { return strings.ContainsAny(arg, "*?[") }

// Expand returns the names of the links that a glob selects, in their order. A link that has the
// glob itself for its name is the only one meant.
func Expand(glob string, links []net.Interface) (names []string, err error) {
	if slices.ContainsFunc(links, func(link net.Interface) bool { return link.Name == glob }) {
		return []string{glob}, nil
	}
	patterns, err := ParsePatterns([]string{glob})
	for _, link := range links {
		if err == nil && patterns.selects(link) {
			names = append(names, link.Name)
		}
	}
	return names, err
}
