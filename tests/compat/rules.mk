.PHONY: test-compat

# Each line of the list is a release's commit and its version.
RELEASE_BUILDS = $(patsubst %,build/releases/%/built,$(shell cut -d ' ' -f 1 tests/compat/releases))

test-compat: ## this build with each earlier release: mixed, after it, and with nothing of it gone
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	@$(MAKE) --no-print-directory $(RELEASE_BUILDS)
	$(PYTEST) -n 3 tests/compat

# A release is built as it was released, whatever this make was told.
build/releases/%/built:
	@tests/compat/unpack-release $* $(@D)
	@echo "Building the release $*"
	@env -i PATH="$$PATH" make -s -C $(@D) -j$(JOBS) all >/dev/null
	@touch $@
