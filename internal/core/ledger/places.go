package ledger

import (
	"encoding/binary"
	"unsafe"

	"github.com/weir/weir/internal/core/table"
)

// Places says where a ledger notes the accounts that changes in place have given out, so that a release
// with another ledger can name them. Like [table.Places], it holds across releases.
type Places struct {
	// These are offsets in bytes: of the number of transfers, of their list, and of the text. A transfer is five
	// numbers of 32 bits: the offset and length of its owner's name in the text, its revision, rule and account.
	Count, Transfers, Text uint64
}

// Places returns the ledger's own.
func (l *Ledger) Places() Places {
	offset := func(p unsafe.Pointer) uint64 { return uint64(uintptr(p) - uintptr(unsafe.Pointer(l.Counts))) }
	return Places{
		Count:     offset(unsafe.Pointer(&l.Counts.transfers)),
		Transfers: offset(unsafe.Pointer(unsafe.SliceData(l.transfers))),
		Text:      offset(unsafe.Pointer(unsafe.SliceData(l.text))),
	}
}

// AmendOwners brings the owners of a rule's accounts up to a revision, given the memory of any release's ledger.
func (p Places) AmendOwners(owners []table.Owner, rule int, memory []byte, revision uint32) []table.Owner {
	const transferBytes = 20
	part := func(offset, length uint64) []byte {
		rest := memory[min(offset, uint64(len(memory))):]
		return rest[:min(length, uint64(len(rest)))]
	}
	count := part(p.Count, 4)
	if len(count) < 4 {
		return owners
	}
	transfers := part(p.Transfers, transferBytes*uint64(binary.NativeEndian.Uint32(count)))
	for ; len(transfers) >= transferBytes; transfers = transfers[transferBytes:] {
		field := func(i int) uint64 { return uint64(binary.NativeEndian.Uint32(transfers[4*i:])) }
		account := field(4)
		// Changes give out accounts in order.
		if field(2) > uint64(revision) || field(3) != uint64(rule) || account == 0 || account > uint64(len(owners))+1 {
			continue
		}
		if account > uint64(len(owners)) {
			owners = append(owners, "")
		}
		owners[account-1] = table.Owner(part(p.Text+field(0), field(1)))
	}
	return owners
}
