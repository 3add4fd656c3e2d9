//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

var errNoMap = errors.New("the program has no")

// findMap opens the map of a program that has this name.
func findMap(program *ebpf.Program, name string) (*array, error) {
	ids, err := mapsOf(program)
	if err != nil {
		return nil, err
	}
	// The records were bound last.
	for _, id := range slices.Backward(ids) {
		found, err := mapNames.of(id)
		if err != nil {
			return nil, err
		}
		if found == name {
			m, err := ebpf.NewMapFromID(id)
			return &array{Map: m}, err
		}
	}
	return nil, fmt.Errorf("%w: %w %s", ErrLayout, errNoMap, name)
}

// programInfo is the start of the kernel's struct bpf_prog_info. Program.Info would copy all of the
// program's code out of the kernel too, and a change asks a dozen times.
type programInfo struct {
	_        [52]byte
	mapCount uint32
	mapIDs   *ebpf.MapID
	name     [unix.BPF_OBJ_NAME_LEN]byte
}

func (info *programInfo) read(program *ebpf.Program) error {
	request := struct {
		fd, length uint32
		info       *programInfo
	}{uint32(program.FD()), uint32(unsafe.Sizeof(*info)), info}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_OBJ_GET_INFO_BY_FD, uintptr(unsafe.Pointer(&request)), unsafe.Sizeof(request))
	runtime.KeepAlive(program)
	if errno != 0 {
		return fmt.Errorf("ask about the program: %w", errno)
	}
	return nil
}

// IsWeir reports whether a program is one of weir's, of any release.
func IsWeir(program *ebpf.Program) (bool, error) {
	var info programInfo
	err := info.read(program)
	return unix.ByteSliceToString(info.name[:]) == ProgramName, err
}

func mapsOf(program *ebpf.Program) ([]ebpf.MapID, error) {
	for room := uint32(128); ; {
		ids := make([]ebpf.MapID, room)
		info := programInfo{mapCount: room, mapIDs: &ids[0]}
		if err := info.read(program); err != nil {
			return nil, err
		}
		if info.mapCount <= room {
			return ids[:info.mapCount], nil
		}
		room = info.mapCount
	}
}

// A nameCache spares opening all of a program's maps for each that is looked for, which took most of the
// time of a small change. A name never changes, and the kernel gives an id again only after 2^31 others.
type nameCache struct {
	mu    sync.Mutex
	names map[ebpf.MapID]string
}

var mapNames = nameCache{names: map[ebpf.MapID]string{}}

func (c *nameCache) of(id ebpf.MapID) (string, error) {
	const mostNames = 1 << 15
	c.mu.Lock()
	defer c.mu.Unlock()
	if name, known := c.names[id]; known {
		return name, nil
	}
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return "", fmt.Errorf("open map %d: %w", id, err)
	}
	defer m.Close()
	info, err := m.Info()
	if err != nil {
		return "", err
	}
	if len(c.names) == mostNames {
		clear(c.names)
	}
	c.names[id] = info.Name
	return info.Name, nil
}
