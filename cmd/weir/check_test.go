package main

import (
	"os"
	"strings"
	"testing"
)

func TestCheckPrintsWhatTheReferenceShows(t *testing.T) {
	page, err := os.ReadFile("../../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	firstBlock := func(language string) string {
		_, rest, _ := strings.Cut(string(page), "```"+language+"\n")
		block, _, _ := strings.Cut(rest, "```")
		return block
	}
	var out strings.Builder
	cmd := newCheckCommand()
	cmd.SetArgs([]string{"-f", "-"})
	cmd.SetIn(strings.NewReader(firstBlock("yaml")))
	cmd.SetOut(&out)
	if err := cmd.Execute(); err != nil || out.String() != firstBlock("text") {
		t.Errorf("docs/policy.md should show:\n%s(error: %v)", &out, err)
	}
}
