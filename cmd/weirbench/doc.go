// Weirbench measures weir beside its peers, and says which of the project's targets hold.
// docs/performance.md gives the method.
//
//	weirbench [-quick] [-chart FILE.svg] [SECTION...]
package main

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -tags linux -no-global-types peers bpf/peers.c -- -mcpu=v3 -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
