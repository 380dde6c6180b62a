.PHONY: test test-long test-unit test-integration unit-programs

JOBS := $(shell nproc)
# Tests on real mounts mostly wait, for the kernel or for a timer. It takes six to fill two cores.
LAB_WORKERS := 6
# The marks are explained in pyproject.toml. LONG=1 leaves no test out.
LEFT_OUT := long
MARKS = $(if $(LONG),,not ($(LEFT_OUT)))
PYTEST = BASS_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -m '$(MARKS)' $(PYTEST_ARGS)
UNIT_PROGRAMS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))

test: ## install what is needed, then run the unit tests, the simulator and the quick integration tests
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory test-unit
	@$(MAKE) --no-print-directory LEFT_OUT='slow or long' test-simulator
	@$(MAKE) --no-print-directory LEFT_OUT='slow or long' test-integration

test-long: ## the soaks and repeats that .ci/run leaves out, with the rest of their suites
	@$(MAKE) --no-print-directory LONG=1 test
	@$(MAKE) --no-print-directory LONG=1 test-sanitize
	@$(MAKE) --no-print-directory LONG=1 test-posix
	@$(MAKE) --no-print-directory LONG=1 test-vm

test-unit: ## the C unit tests, under ASan and UBSan; needs no root
	@$(MAKE) --no-print-directory -j$(JOBS) SANITIZE=address BUILD=build/address unit-programs
	@tests/unit/run $(UNIT_PROGRAMS:$(BUILD)/%=build/address/%)

test-integration: ## pytest against real mounts
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n $(LAB_WORKERS) tests/integration

unit-programs: $(UNIT_PROGRAMS)

$(BUILD)/tests/unit/test_%: $(BUILD)/tests/unit/test_%.o $(ARCHIVE)
	@$(LINK) -lcmocka
$(BUILD)/tests/unit/test_access_pattern: $(BUILD)/preload/access_pattern.o
