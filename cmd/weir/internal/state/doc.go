// Package state moves version 1 of the state folder into the database, which is version 2.
//
// Version 1 has a file for each thing, whose name ends in its kind: .policy, .host or .bans.
// A file is three lines and a body:
//
//	weir state 1
//	the kind, a space, and the key as a quoted string of Go's
//	the SHA-256 of the first two lines and the body, in hex
//
// The body of a policy is its stored form. That of a host file is the file. That of bans is the
// number of their list on a line, and then a ban on each line, as weir bans prints it. Their key is
// the direction and then the interface's name, or the word together and names and globs with commas between.
// Every later release must read this.
package state
