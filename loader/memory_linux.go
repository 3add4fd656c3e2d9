package loader

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// checkMemory refuses tables that would not fit. The kernel does not: it goes on allocating,
// and has other processes killed to make room. kept is the running policy, or nil.
func checkMemory(p, kept *policer.Policy) error {
	var need uint64
	for _, r := range p.Rules {
		if kept == nil || !slices.ContainsFunc(kept.Rules, func(old policer.Rule) bool { return compile.KeepsFlows(old, r) }) {
			need += compile.TableBytes(r)
		}
	}
	if free := freeMemory("/"); need > free {
		return fmt.Errorf("not enough memory: the flow tables take %s and %s is free; lower max-flows (`weir check` shows what each rule takes)",
			figures.Bytes(need), figures.Bytes(free))
	}
	return nil
}

// freeMemory returns the least that the machine and this process's cgroups have to spare.
// root is the root of the file system.
func freeMemory(root string) uint64 {
	free := uint64(math.MaxUint64)
	if kB, ok := numberAfter(filepath.Join(root, "proc/meminfo"), "MemAvailable:"); ok {
		free = kB << 10
	}
	group := wordAfter(filepath.Join(root, "proc/self/cgroup"), "0::")
	for group = filepath.Join("/", group); ; group = filepath.Dir(group) {
		dir := filepath.Join(root, "sys/fs/cgroup", group)
		if limit, ok := numberAfter(dir+"/memory.max", ""); ok {
			used, _ := numberAfter(dir+"/memory.current", "")
			cache, _ := numberAfter(dir+"/memory.stat", "file ")
			free = min(free, limit-min(limit, used-min(used, cache)))
		}
		if group == "/" {
			return free
		}
	}
}

// wordAfter returns the word that follows a label at the start of a line of the file, if any.
func wordAfter(path, label string) string {
	text, _ := os.ReadFile(path) // A file that is missing sets no limit.
	for line := range strings.Lines(string(text)) {
		rest, ok := strings.CutPrefix(line, label)
		if words := strings.Fields(rest); ok && len(words) > 0 {
			return words[0]
		}
	}
	return ""
}

func numberAfter(path, label string) (uint64, bool) {
	n, err := strconv.ParseUint(wordAfter(path, label), 10, 64)
	return n, err == nil
}
