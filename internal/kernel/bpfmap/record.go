//go:build linux

package bpfmap

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A record is a frozen array that is bound to a program, and found by name. It has a header, which is
// a tag and a length as little-endian 64-bit words, and then its data.
const (
	headerBytes = 16
	// ChunkBytes is the size of a value in an array that only holds bytes.
	ChunkBytes = 4096
)

// ChunksFor returns how many values such an array needs.
func ChunksFor(bytes int) uint32 { return uint32((bytes + ChunkBytes - 1) / ChunkBytes) }

// BindRecord gives a record to a program, which may be running.
func BindRecord(program *ebpf.Program, name string, tag uint64, data []byte) error {
	m, err := New(&ebpf.MapSpec{
		Name: name, Type: ebpf.Array, KeySize: 4, ValueSize: ChunkBytes, MaxEntries: ChunksFor(headerBytes + len(data)),
		Flags: unix.BPF_F_MMAPABLE,
	})
	if err != nil {
		return fmt.Errorf("make map %s: %w", name, err)
	}
	defer m.Close()
	header := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, tag), uint64(len(data)))
	if err := m.FreezeWith(header, data); err != nil {
		return err
	}
	return program.BindMap(m.Map)
}

// ReadRecord calls use with a record's tag and data, which it must not keep.
func ReadRecord(program *ebpf.Program, name string, use func(tag uint64, data []byte) error) error {
	m, err := Find(program, name)
	if err != nil {
		return err
	}
	defer m.Close()
	memory, err := m.Bytes(unix.PROT_READ)
	if err != nil {
		return err
	}
	if len(memory) < headerBytes || binary.LittleEndian.Uint64(memory[8:]) > uint64(len(memory)-headerBytes) {
		return fmt.Errorf("%w: %s is cut short", ErrLayout, name)
	}
	return use(binary.LittleEndian.Uint64(memory), memory[headerBytes:][:binary.LittleEndian.Uint64(memory[8:])])
}
