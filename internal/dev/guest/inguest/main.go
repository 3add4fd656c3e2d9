// Inguest runs a program on one of Debian's kernels under qemu, and exits with its status. It suits go test's
// -exec flag: the program starts in a folder of the current one's name, with its testdata
// and $WEIR_CAPTURES.
//
//	inguest [-linux VERSION] [-program NAME]... [-file PATH]... PROGRAM [ARG]...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir/internal/dev/guest"
)

func main() {
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "inguest:", err)
		os.Exit(1)
	}
	os.Exit(status)
}

func run() (status int, err error) {
	c := guest.Command{Output: os.Stdout}
	flag.StringVar(&c.Linux, "linux", guest.Oldest, "the kernel's `version`")
	flag.Func("program", "a host `program` to put on the guest's PATH", appendTo(&c.Programs))
	flag.Func("file", "a `file` or folder to copy to the same path in the guest", appendTo(&c.Files))
	flag.Parse()
	if flag.NArg() == 0 {
		return 0, errors.New("name a program to run")
	}
	c.Path, c.Args = flag.Arg(0), flag.Args()[1:]
	if c.Dir, err = os.Getwd(); err != nil {
		return 0, err
	}
	if _, err := os.Stat("testdata"); err == nil {
		c.Files = append(c.Files, "testdata")
	}
	if captures := os.Getenv("WEIR_CAPTURES"); captures != "" {
		c.Files, c.Env = append(c.Files, captures), []string{"WEIR_CAPTURES=" + captures}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return guest.Run(ctx, c)
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}
