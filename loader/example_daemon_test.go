package loader_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func openOrAttach(dev string, initial *policer.Policy, options loader.Options) (*loader.Attachment, error) {
	attachment, err := loader.Open(dev, options.Direction)
	if errors.Is(err, loader.ErrNotAttached) {
		return loader.Attach(dev, initial, options)
	}
	return attachment, err
}

// A daemon opens its attachment, or else makes it. Attaching at every start would replace the
// overrides that it had set before a restart.
func Example_daemon() {
	initial, err := policer.Parse([]byte("rules: [{name: clients, per: src, rate: 10mbit}]"))
	if err != nil {
		log.Fatal(err)
	}
	attachment, err := openOrAttach("eth0", initial, loader.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer attachment.Close()
	fmt.Println(attachment.Stats())
}
