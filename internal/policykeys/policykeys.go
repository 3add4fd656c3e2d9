// Package policykeys shows the command line the table of keys in package policer. It is a
// hook, so that placeholders and help texts need not be part of that package's interface.
package policykeys

// A Key is a setting of a rule or an override. It has one name in a file and as a flag.
type Key struct {
	Name string
	// Value is a placeholder for the key's value, such as RATE. It is empty for a key that
	// is true or false, and ends in "..." for one that takes a list.
	Value string
	Help  string
	// ForRule is false for a key that only an override has.
	ForRule bool
}

// All is set by package policer. It has every key, in the order in which a policy is written.
var All []Key
