//go:build linux

// Package bpfmap finds a BPF program's maps by name, maps them into memory, and binds records to
// programs. It knows nothing of what they hold.
package bpfmap

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Map is an open map. An array may be mapped into this process. ebpf.Memory would do that too, but it
// lets go only when the collector runs, and a large table must not outlive its program.
type Map struct {
	*ebpf.Map
	ID     ebpf.MapID
	mapped []byte
	sparse *Sparse
}

// New makes a map.
func New(spec *ebpf.MapSpec) (*Map, error) {
	m, err := ebpf.NewMap(spec)
	if err != nil {
		return nil, err
	}
	info, err := m.Info()
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	id, _ := info.ID()
	return &Map{Map: m, ID: id}, nil
}

// Open returns the map with this id, or os.ErrNotExist.
func Open(id ebpf.MapID) (*Map, error) {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return nil, err
	}
	return &Map{Map: m, ID: id}, nil
}

func (m *Map) size() int { return (int(m.ValueSize()) + 7) &^ 7 * int(m.MaxEntries()) }

// Bytes returns the memory of an array, which is good until Close.
func (m *Map) Bytes(protection int) ([]byte, error) {
	if m.mapped == nil {
		mapped, err := unix.Mmap(m.FD(), 0, m.size(), protection, unix.MAP_SHARED)
		if err != nil {
			return nil, fmt.Errorf("map %v into memory: %w", m.Map, err)
		}
		m.mapped = mapped
	}
	return m.mapped, nil
}

// FreezeWith fills the array with the parts, end to end, for good.
func (m *Map) FreezeWith(parts ...[]byte) error {
	memory, err := m.Bytes(unix.PROT_READ | unix.PROT_WRITE)
	if err != nil {
		return err
	}
	for _, part := range parts {
		memory = memory[copy(memory, part):]
	}
	if err := m.unmap(); err != nil {
		return err
	}
	return m.Freeze()
}

func (m *Map) unmap() error {
	if m.mapped == nil {
		return nil
	}
	mapped := m.mapped
	m.mapped = nil
	return unix.Munmap(mapped)
}

// Close unmaps the memory, and releases the map.
func (m *Map) Close() (err error) {
	if m.sparse != nil {
		err, m.sparse = unix.Munmap(m.sparse.Memory), nil
	}
	return errors.Join(err, m.unmap(), m.Map.Close())
}

// BytesOf returns the memory of values that have a twin in C.
func BytesOf[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}

// ValuesIn is the inverse of BytesOf.
func ValuesIn[T any](memory []byte) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(value)))
}
