.PHONY: csi go-toolchain

# Static programs, the same wherever they are built. The tests' tools share these flags, and so
# the compiled packages.
GO := CGO_ENABLED=0 go
GO_FLAGS := -trimpath -buildvcs=false
CSI_SOURCES := $(filter-out %_test.go,$(wildcard csi/*.go)) csi/go.mod csi/go.sum

csi: $(BUILD)/bass-csi ## build the Kubernetes driver bass-csi; needs Go 1.26

$(BUILD)/bass-csi: $(CSI_SOURCES) Makefile | go-toolchain
	$(GO) -C csi build $(GO_FLAGS) -ldflags '-s -X main.version=$(VERSION)' -o $(abspath $@) .
	@touch $@

go-toolchain:
	@cd csi && go list -m >/dev/null || { \
		echo "bass-csi needs Go 1.26 or later on the PATH, from https://go.dev/dl/. Go 1.21 or" \
			"later fetches that by itself, with GOTOOLCHAIN=auto. Debian 12's own is too old." >&2; \
		exit 1; }
