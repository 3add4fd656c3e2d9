package loader

import (
	"math"
	"os"
	"testing"
	"testing/fstest"
)

func TestFreeMemoryIsTheLeastOfTheMachineAndTheCgroups(t *testing.T) {
	const meminfo = "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n"
	for want, files := range map[uint64]map[string]string{
		math.MaxUint64: {},
		1024000:        {"proc/meminfo": meminfo, "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"},
		0:              {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "5\n", "sys/fs/cgroup/memory.current": "6\n"},
		4000: {
			"proc/meminfo": meminfo, "proc/self/cgroup": "1:name=x:/\n0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "9000\n", "sys/fs/cgroup/a/memory.max": "5000\n",
			"sys/fs/cgroup/a/memory.current": "3000\n", "sys/fs/cgroup/a/memory.stat": "file_mapped 7\nfile 2000\n",
		},
	} {
		root, tree := t.TempDir(), fstest.MapFS{}
		for name, text := range files {
			tree[name] = &fstest.MapFile{Data: []byte(text)}
		}
		if err := os.CopyFS(root, tree); err != nil {
			t.Fatal(err)
		}
		if got := freeMemory(root); got != want {
			t.Errorf("%v: got %d, want %d", files, got, want)
		}
	}
}
