//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// An array is a map that may be mapped into this process. ebpf.Memory would do that too, but it
// lets go only when the collector runs, and a large table must not outlive its program.
type array struct {
	*ebpf.Map
	mapped []byte
	sparse *sparse
}

func (a *array) size() int { return (int(a.ValueSize()) + 7) &^ 7 * int(a.MaxEntries()) }

func (a *array) bytes(protection int) ([]byte, error) {
	if a.mapped == nil {
		mapped, err := unix.Mmap(a.FD(), 0, a.size(), protection, unix.MAP_SHARED)
		if err != nil {
			return nil, fmt.Errorf("map %v into memory: %w", a.Map, err)
		}
		a.mapped = mapped
	}
	return a.mapped, nil
}

// freezeWith fills the array with the parts, end to end, for good.
func (a *array) freezeWith(parts ...[]byte) error {
	memory, err := a.bytes(unix.PROT_READ | unix.PROT_WRITE)
	if err != nil {
		return err
	}
	for _, part := range parts {
		memory = memory[copy(memory, part):]
	}
	if err := a.unmap(); err != nil {
		return err
	}
	return a.Freeze()
}

func (a *array) unmap() error {
	if a.mapped == nil {
		return nil
	}
	mapped := a.mapped
	a.mapped = nil
	return unix.Munmap(mapped)
}

func (a *array) close() (err error) {
	if a.sparse != nil {
		err, a.sparse = unix.Munmap(a.sparse.memory), nil
	}
	return errors.Join(err, a.unmap(), a.Close())
}

// bytesOf returns the memory of values that have a twin in C.
func bytesOf[T any](values []T) []byte {
	var value T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(value)))
}

// valuesIn is the inverse of bytesOf.
func valuesIn[T any](memory []byte) []T {
	var value T
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory))), len(memory)/int(unsafe.Sizeof(value)))
}
