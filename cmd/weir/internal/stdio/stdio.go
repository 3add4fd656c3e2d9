// Package stdio tells what a command's standard streams are, and which paths stand for them.
package stdio

import (
	"os"

	"golang.org/x/term"
)

// IsTerminal reports whether a person types into the file or reads it.
func IsTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// NamesStdout reports whether the path of an output stands for standard output.
func NamesStdout(path string) bool { return path == "-" || path == "/dev/stdout" }
