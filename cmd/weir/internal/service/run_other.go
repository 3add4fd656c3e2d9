//go:build !linux

package service

import (
	"context"
	"errors"
)

// Run fails: there is nothing to attach to here.
func Run(context.Context, Config) error {
	return errors.New("run needs Linux; replay and check work here")
}
