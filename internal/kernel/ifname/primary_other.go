//go:build !linux

package ifname

// Primary returns the name as it is: only Linux has alternative names.
func Primary(name string) string { return name }
