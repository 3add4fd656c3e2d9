// Package testnet builds throwaway networks for tests, benchmarks and the demo, and sends
// and receives packets in them. It needs Linux and root, but no other program.
//
// Its namespaces have no names and their interfaces lead only to each other, so traffic
// cannot reach the machine's own interfaces and nothing outlives the process.
package testnet
