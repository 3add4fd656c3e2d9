//go:build !linux

package main

import (
	"errors"
	"io"
)

func live(io.Writer) error { return errors.ErrUnsupported }
