package rundir

import "fmt"

// Reservation names the file that weir run holds while it serves one direction of an interface.
func Reservation(index int, direction string) (string, error) {
	key, err := Key(index)
	return fmt.Sprintf("service-%x-%s", key, direction), err
}
