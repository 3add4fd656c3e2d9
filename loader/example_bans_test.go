package loader_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func ExampleAttachment_Bans() {
	attachment, err := loader.Open("eth0", loader.Ingress)
	if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	err = attachment.Ban(policer.Ban{
		Prefix: netip.MustParsePrefix("203.0.113.9/32"), Until: time.Now().Add(10 * time.Minute),
	})
	if err != nil {
		log.Print(err)
	}
	fmt.Println(attachment.Bans())
}

func ExampleAttachment_Capture() {
	attachment, err := loader.Open("eth0", loader.Ingress)
	if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	options := loader.CaptureOptions{Verdicts: []policer.Verdict{policer.Drop}, Count: 100}
	stats, err := attachment.Capture(ctx, options, func(p loader.CapturedPacket) error {
		fmt.Println(p.Rule, p.Packet.Flow())
		return nil
	})
	fmt.Println(stats, err)
}

func ExampleAttachment_Apply() {
	ctx := context.Background()
	attachment, err := loader.Open("eth0", loader.Ingress)
	if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	err = attachment.Apply(ctx, policer.Change{
		Op: policer.OpSet, Owner: "billing", Flow: "group=A1001", Keys: map[string]string{"block": "true"},
	})
	if err != nil {
		log.Print(err)
	}
	fmt.Println(attachment.Changes())
}
