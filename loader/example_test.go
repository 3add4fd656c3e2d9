package loader_test

import (
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace/replay"
)

// Hold each source to 10 Mbit/s. Policing goes on after the program has ended.
func ExampleAttach() {
	policy, err := policer.Parse([]byte("rules: [{name: clients, per: src, rate: 10mbit}]"))
	if err != nil {
		log.Fatal(err)
	}
	attachment, err := loader.Attach("eth0", policy, loader.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	for _, note := range attachment.Notes() {
		fmt.Println(note)
	}
}

// Block one source for ten minutes, keeping every other flow as it is.
func ExampleAttachment_Update() {
	attachment, err := loader.Open("eth0", loader.Ingress)
	if errors.Is(err, loader.ErrNotAttached) {
		return
	} else if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	err = attachment.Update(func(p *policer.Policy) error {
		rule := &p.Rules[0]
		flow, err := rule.ParseFlow("203.0.113.9")
		if err != nil {
			return err
		}
		rule.SetOverride(policer.Override{
			Flows: []policer.Flow{flow}, Block: true, Until: time.Now().Add(10 * time.Minute),
		})
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

// Print what each attachment has dropped.
func ExampleList() {
	attachments, err := loader.List()
	if err != nil {
		log.Fatal(err)
	}
	for _, a := range attachments {
		info, errInfo := a.Info()
		stats, errStats := a.Stats()
		if err := errors.Join(errInfo, errStats, a.Close()); err != nil {
			log.Fatal(err)
		}
		fmt.Println(info.Interface, info.Direction, stats.Dropped.Packets)
	}
}

// Have the XDP program judge a capture, with no interface involved.
func ExampleNewEngine() {
	policy, err := policer.ParseFile("../testdata/demo.yaml")
	if err != nil {
		log.Fatal(err)
	}
	capture, err := os.Open("../testdata/demo.pcap")
	if err != nil {
		log.Fatal(err)
	}
	engine, err := loader.NewEngine(policy, loader.XDP)
	if err != nil {
		log.Fatal(err)
	}
	err = replay.Run(capture, engine, func(p policer.Packet, d policer.Decision) error {
		fmt.Println(p.Flow(), d.Verdict)
		return nil
	})
	if err := errors.Join(err, engine.Close(), capture.Close()); err != nil {
		log.Fatal(err)
	}
}
