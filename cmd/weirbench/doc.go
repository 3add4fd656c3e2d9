// Weirbench measures weir beside its peers, and says which of the project's targets hold.
// docs/performance.md gives the method.
//
//	weirbench [-quick] [-chart FILE.svg] [SECTION...]
package main
