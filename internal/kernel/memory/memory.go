// Package memory tells how much more memory this process may take. Neither the kernel nor
// Go's runtime refuses an allocation gracefully, so large ones are checked beforehand.
//
// It reads Linux's /proc and /sys. Where those are missing, it knows of no limit.
package memory

import (
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Free returns the bytes that the machine and this process's cgroups have to spare, which
// is what kernel maps may take. It is math.MaxUint64 if that is unknown.
func Free() uint64 { return free(os.DirFS("/")) }

// FreeForHeap is like Free for the process's own heap, which ulimit -v and -d bound as well.
func FreeForHeap() uint64 { return freeForHeap(os.DirFS("/")) }

// A hierarchy is where one version of cgroups keeps its figures of memory.
type hierarchy struct {
	// controller is its name in /proc/self/cgroup.
	controller, mount    string
	limitFile, usageFile string
	// statPrefix starts the labels in memory.stat that include the groups below.
	statPrefix string
}

var hierarchies = []hierarchy{
	{"", "sys/fs/cgroup", "memory.max", "memory.current", ""},
	{"memory", "sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
}

func free(root fs.FS) uint64 {
	least := uint64(math.MaxUint64)
	if kB, ok := numberAfter(root, "proc/meminfo", "MemAvailable:"); ok {
		least = kB << 10
	}
	for _, h := range hierarchies {
		least = min(least, h.free(root))
	}
	return least
}

// free returns the least that the process's group and those above it have to spare.
func (h hierarchy) free(root fs.FS) uint64 {
	least := uint64(math.MaxUint64)
	for group := h.ownGroup(root); ; group = path.Dir(group) {
		dir := path.Join(h.mount, group)
		if limit, ok := numberAfter(root, path.Join(dir, h.limitFile), ""); ok {
			used, _ := numberAfter(root, path.Join(dir, h.usageFile), "")
			least = min(least, remainder(limit, remainder(used, h.reclaimable(root, dir))))
		}
		if group == "/" {
			return least
		}
	}
}

// reclaimable returns the page cache that the kernel gives back on demand. The figure for all of the
// cache would include tmpfs and locked pages, which have nowhere to go.
func (h hierarchy) reclaimable(root fs.FS, dir string) uint64 {
	active, _ := numberAfter(root, path.Join(dir, "memory.stat"), h.statPrefix+"active_file ")
	inactive, _ := numberAfter(root, path.Join(dir, "memory.stat"), h.statPrefix+"inactive_file ")
	return active + inactive
}

func (h hierarchy) ownGroup(root fs.FS) string {
	for _, line := range lines(root, "proc/self/cgroup") {
		if fields := strings.SplitN(line, ":", 3); len(fields) == 3 && slices.Contains(strings.Split(fields[1], ","), h.controller) {
			return path.Join("/", fields[2])
		}
	}
	return "/"
}

func freeForHeap(root fs.FS) uint64 {
	least := free(root)
	for limitLabel, usageLabel := range map[string]string{"Max address space": "VmSize:", "Max data size": "VmData:"} {
		if limit, ok := numberAfter(root, "proc/self/limits", limitLabel); ok {
			usedKB, _ := numberAfter(root, "proc/self/status", usageLabel)
			least = min(least, remainder(limit, usedKB<<10))
		}
	}
	return least
}

func remainder(whole, taken uint64) uint64 { return whole - min(whole, taken) }

// numberAfter returns the number that follows a label at the start of a line of the file.
// It reports false for a word such as "max" or "unlimited".
func numberAfter(root fs.FS, name, label string) (uint64, bool) {
	for _, line := range lines(root, name) {
		rest, ok := strings.CutPrefix(line, label)
		if words := strings.Fields(rest); ok && len(words) > 0 {
			n, err := strconv.ParseUint(words[0], 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

func lines(root fs.FS, name string) []string {
	text, _ := fs.ReadFile(root, name) // A file that is missing sets no limit.
	return strings.Split(string(text), "\n")
}
