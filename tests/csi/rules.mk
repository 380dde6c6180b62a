.PHONY: test-csi

CSI_TOOLS := $(BUILD)/csi-tools

test-csi: ## bass-csi: its unit tests, csi-sanity, and real targets and Ceph; needs Go 1.26
	@packaging/install-deps build test ceph
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools csi \
		$(CSI_TOOLS)/testclient $(CSI_TOOLS)/csi-sanity
	$(GO) -C csi test $(GO_FLAGS) -vet=off .
	$(PYTEST) -n 3 tests/csi

# Both come after bass-csi, whose compiled packages they share.
$(CSI_TOOLS)/testclient: csi/testclient/main.go csi/go.mod | $(BUILD)/bass-csi
	$(GO) -C csi build $(GO_FLAGS) -ldflags -s -o $(abspath $@) ./testclient
	@touch $@

$(CSI_TOOLS)/csi-sanity: tests/csi/sanity/go.mod | $(BUILD)/bass-csi
	$(GO) -C $(<D) build $(GO_FLAGS) -ldflags -s -o $(abspath $@) tool
	@touch $@
