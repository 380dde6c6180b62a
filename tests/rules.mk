.PHONY: test test-unit test-integration unit-programs

JOBS := $(shell nproc)
PYTEST = BASS_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest $(PYTEST_ARGS)
UNIT_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))

test: ## install what is needed, then run the unit tests, the simulator and the integration tests
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory test-unit
	@$(MAKE) --no-print-directory test-simulator
	@$(MAKE) --no-print-directory test-integration

test-unit: ## the C unit tests, under ASan and UBSan; needs no root
	@$(MAKE) --no-print-directory -j$(JOBS) SANITIZE=address BUILD=build/address unit-programs
	@tests/unit/run $(UNIT_PROGRAMS:$(BUILD)/%=build/address/%)

test-integration: ## pytest against real mounts
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n 3 tests/integration

unit-programs: $(UNIT_PROGRAMS)

$(BUILD)/tests/unit/test_%: $(BUILD)/tests/unit/test_%.o $(ARCHIVE)
	@$(LINK) -lcmocka
