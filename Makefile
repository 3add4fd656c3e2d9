# build, test and demo need only Go. docs/testing.md says what the other targets need.

GO            ?= go
GOLANGCI_LINT ?= golangci-lint
CLANG_FORMAT  ?= clang-format-19
FUZZTIME      ?= 30s
# Extra flags for go test, such as -v or -run.
TESTFLAGS     ?=
# Flags and sections for the benchmark, such as xdp tc.
BENCHFLAGS    ?=

# With the same settings everywhere, each package is compiled once. -race needs CGO_ENABLED=1.
export CGO_ENABLED ?= 0
export GOFLAGS     := $(filter-out -trimpath,$(shell $(GO) env GOFLAGS 2>/dev/null)) -trimpath

.PHONY: build test demo bench generate lint cross fuzz mutants guest-test test-kernels

build:
	CGO_ENABLED=0 $(GO) build -o bin/weir ./cmd/weir

test:
	$(GO) test ./... $(TESTFLAGS)

demo:
	$(GO) run ./internal/dev/demo

bench:
	$(GO) run ./cmd/weirbench $(BENCHFLAGS)

generate:
	$(GO) generate ./...

lint:
	$(CLANG_FORMAT) --dry-run --Werror $$(find bpf cmd internal -name '*.[ch]')
	$(GO) vet -tags soak ./...
	$(GO) vet -tags guest ./...
	$(GOLANGCI_LINT) run --build-tags soak
	$(GOLANGCI_LINT) run --build-tags guest

cross:
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) build ./...
	CGO_ENABLED=0 GOOS=windows GOARCH=amd64 $(GO) build ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 $(GO) build ./...

# go test takes one fuzz target at a time.
fuzz:
	@set -e; for package in $$($(GO) list ./...); do \
		for target in $$($(GO) test -list '^Fuzz' $$package | grep '^Fuzz'); do \
			$(GO) test $$package -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s; \
		done; \
	done

mutants:
	$(GO) run ./internal/dev/mutants

# Runs any package's tests on Linux 6.1: make guest-test PKG=./loader TESTFLAGS='-v -run Attach'
guest-test:
	$(GO) build -o bin/inguest ./internal/dev/guest/inguest
	CGO_ENABLED=0 $(GO) test -p 1 -count 1 -tags guest \
		-exec '$(CURDIR)/bin/inguest -program ip -program tc $(addprefix -file ,$(wildcard $(CURDIR)/testdata))' \
		$(PKG) $(TESTFLAGS)

test-kernels:
	$(MAKE) guest-test PKG='./internal/dev/conformance ./internal/kernel/datapath ./loader' TESTFLAGS='-short $(TESTFLAGS)'
	$(MAKE) guest-test PKG=./cmd/weir TESTFLAGS='-short -run "OnInterfaces|UnknownLayout|WithoutRootTheError" $(TESTFLAGS)'
	$(MAKE) guest-test PKG=./cmd/weirbench TESTFLAGS='-run InTheGuest $(TESTFLAGS)'

-include deploy/*.mk
