// Package state keeps what weir run needs after a reboot, as files in one folder.
//
// A file is replaced whole, by a rename, so a crash or a full disk leaves the copy before it.
// Its form, version 1, is three lines and a body:
//
//	weir state 1
//	the kind, a space, and the key as a quoted string of Go's
//	the SHA-256 of the first two lines and the body, in hex
//
// The body of a policy is its stored form. That of a host file is the file. That of bans is the
// number of their list on a line, and then a ban on each line, as weir bans prints it. That of rows is
// a JSON object with the number of rows for each path.
// Every later release must read this.
package state
