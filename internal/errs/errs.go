// Package errs makes errors that have their own words for people, and a cause for errors.Is.
package errs

import "fmt"

type caused struct {
	error
	cause error
}

func (e caused) Unwrap() []error { return []error{e.error, e.cause} }

// Of is fmt.Errorf for an error that also matches the cause, whose words it leaves out.
func Of(cause error, format string, args ...any) error {
	return caused{fmt.Errorf(format, args...), cause}
}
