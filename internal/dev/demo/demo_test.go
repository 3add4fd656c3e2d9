package main

import (
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
)

func checkOnlyTheHeavySenderLoses(t *testing.T, demo func(io.Writer) error) {
	var out strings.Builder
	if err := demo(&out); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`heavy .* [1-9]\d(\.\d)?%\nlight .* [1-9]\d* +0%\n`).MatchString(out.String()) {
		t.Errorf("got\n%s", &out)
	}
}

func TestLive(t *testing.T) {
	testnet.RequireRoot(t)
	checkOnlyTheHeavySenderLoses(t, live)
}

func TestReplayed(t *testing.T) {
	t.Chdir("../../..")
	checkOnlyTheHeavySenderLoses(t, replayed)
}
