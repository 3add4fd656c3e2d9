// Package rundir keeps the folder under /run through which weir's processes take turns.
// Nothing in it describes an attachment: that is read from the interface.
package rundir
