package memory

import (
	"math"
	"testing"
	"testing/fstest"
)

const meminfo = "MemTotal: 9000 kB\nMemAvailable:    1000 kB\n"

func tree(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root
}

func TestFreeIsTheLeastOfTheMachineAndTheCgroups(t *testing.T) {
	for want, files := range map[uint64]map[string]string{
		math.MaxUint64: {},
		1024000:        {"proc/meminfo": meminfo, "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n"},
		0:              {"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "5\n", "sys/fs/cgroup/memory.current": "6\n"},
		4000: {
			"proc/meminfo": meminfo, "proc/self/cgroup": "1:name=x:/\n0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max": "9000\n", "sys/fs/cgroup/a/memory.max": "5000\n",
			"sys/fs/cgroup/a/memory.current": "3000\n", "sys/fs/cgroup/a/memory.stat": "file 2000\ninactive_file 1500\nactive_file 500\n",
		},
		4500: {
			"proc/meminfo": meminfo, "proc/self/cgroup": "5:cpu:/b\n4:memory,pids:/a\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n", "sys/fs/cgroup/memory/a/memory.limit_in_bytes": "5000\n",
			"sys/fs/cgroup/memory/a/memory.usage_in_bytes": "3000\n",
			"sys/fs/cgroup/memory/a/memory.stat":           "active_file 7\ntotal_cache 2900\ntotal_shmem 400\ntotal_active_file 2500\n",
		},
		// Most of what counts as file is a tmpfs.
		1100: {
			"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "9000\n", "sys/fs/cgroup/memory.current": "8000\n",
			"sys/fs/cgroup/memory.stat": "file 7100\nshmem 7000\ninactive_file 60\nactive_file 40\n",
		},
		// A container under version 1 sees its group's name on the host, and its figures at the mount.
		700: {"proc/self/cgroup": "4:memory:/docker/1f\n", "sys/fs/cgroup/memory/memory.limit_in_bytes": "700\n"},
	} {
		if got := free(tree(files)); got != want {
			t.Errorf("%v: got %d, want %d", files, got, want)
		}
	}
}

func TestOnlyTheHeapIsBoundByResourceLimits(t *testing.T) {
	for want, limits := range map[uint64]string{
		1024000: "Max data size  unlimited  unlimited  bytes\nMax address space  unlimited  unlimited  bytes\n",
		1000:    "Max data size  unlimited  unlimited  bytes\nMax address space  11240  unlimited  bytes\n",
		500:     "Max data size  2548  9000  bytes\nMax address space  11240  unlimited  bytes\n",
	} {
		root := tree(map[string]string{"proc/meminfo": meminfo, "proc/self/limits": limits, "proc/self/status": "VmSize:\t10 kB\nVmData:\t2 kB\n"})
		if heap, maps := freeForHeap(root), free(root); heap != want || maps != 1024000 {
			t.Errorf("%q: got %d for the heap and %d for maps, want %d and 1024000", limits, heap, maps, want)
		}
	}
}
