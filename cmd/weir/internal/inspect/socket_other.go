//go:build !linux

package inspect

import (
	"context"
	"errors"
	"net"

	"github.com/weir/weir/policer"
)

// Listen works only on Linux.
func Listen(context.Context, *net.Interface, bool, func() error, func(policer.Packet)) error {
	return errors.New("inspecting an interface needs Linux: inspect a capture instead")
}
