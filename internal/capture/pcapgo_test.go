package capture

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"

	"github.com/weir/weir/internal/packet"
)

func pcapgoReader(file []byte) (gopacket.PacketDataSource, error) {
	if littleEndian.uint32(file) == blockSection {
		return pcapgo.NewNgReader(bytes.NewReader(file), pcapgo.NgReaderOptions{WantMixedLinkType: true})
	}
	r, err := pcapgo.NewReader(bytes.NewReader(file))
	if err == nil {
		r.SetSnaplen(packet.MaxLengthBytes)
	}
	return r, err
}

func TestPublicCapturesReadAsByPcapgo(t *testing.T) {
	folder := cmp.Or(os.Getenv("WEIR_CAPTURES"), "../../testdata")
	paths, _ := filepath.Glob(filepath.Join(folder, "*.pcap*"))
	// pcapgo hands over an NFLOG record as it is, and we the packet inside it.
	paths = slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) == "link-nflog.pcap" })
	if len(paths) == 0 {
		t.Fatalf("no captures in %s", folder)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			file, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			ours, err := readAll(file)
			theirs, theirErr := pcapgoReader(file)
			if err != nil || theirErr != nil {
				t.Fatal(err, theirErr)
			}
			for i, got := range ours {
				data, info, err := theirs.ReadPacketData()
				sameTime := info.Timestamp.Unix() < 0 || info.Timestamp.Unix() > lastSecond || info.Timestamp.UnixNano() == got.nanos
				if err != nil || !sameTime || info.Length != got.length || string(data) != got.data {
					t.Fatalf("packet %d: got %.9v, pcapgo has %+v, %v", i+1, got, info, err)
				}
			}
			if _, _, err := theirs.ReadPacketData(); !errors.Is(err, io.EOF) {
				t.Errorf("pcapgo goes on after %d packets: %v", len(ours), err)
			}
		})
	}
}
