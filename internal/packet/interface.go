package packet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxInterfaceBytes is Linux's limit on an interface's name.
const MaxInterfaceBytes = 15

// An Interface is an interface's name, padded with zeros. It is as large as an address, and takes
// the place of one in a flow's key. So a flow goes by the name, whichever index that has now.
type Interface [2]uint64

// unnamed is "0", the index of the only interface in a capture that names none.
const unnamed = '0'

// InterfaceOf takes a name of up to MaxInterfaceBytes. The empty name stands for "0".
func InterfaceOf(name string) Interface {
	if name == "" {
		return Interface{unnamed}
	}
	var padded [16]byte
	copy(padded[:], name)
	return Interface{binary.LittleEndian.Uint64(padded[:]), binary.LittleEndian.Uint64(padded[8:])}
}

// String returns the name.
func (i Interface) String() string {
	padded := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(make([]byte, 0, 16), i[0]), i[1])
	return string(bytes.TrimRight(padded, "\x00"))
}

// CheckInterface refuses a name that is too long.
func CheckInterface(name string) error {
	if len(name) > MaxInterfaceBytes {
		return fmt.Errorf("the interface name %.64q is over the limit of %d bytes", name, MaxInterfaceBytes)
	}
	return nil
}

// IsPlainName reports whether an interface's name can stand in a flow's name, where commas and the
// like part one thing from the next, and where a glob would be a mistake.
func IsPlainName(name string) bool {
	return name != "" && len(name) <= MaxInterfaceBytes && utf8.ValidString(name) && !strings.ContainsAny(name, " ,;=/*?[") &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}
