.PHONY: test-faults test-fuzz fuzz fuzzers test-sanitize test-threads

FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 120

test-faults: ## power cuts, kills, lost targets and rival mounts; BASS_SEED=N for other crashes
	@scripts/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n 4 tests/faults

test-fuzz: fuzzers ## a short run of each fuzzer, from a fixed seed
	@rm -rf build/fuzzer/quick
	@tests/fuzz/run build/fuzzer/quick '-seed=1 -runs=40000' $(FUZZ_NAMES)

fuzz: fuzzers ## run each fuzzer for FUZZ_SECONDS; its corpus grows in build/fuzzer/corpus
	@tests/fuzz/run build/fuzzer/corpus -max_total_time=$(FUZZ_SECONDS) $(FUZZ_NAMES)

fuzzers:
	@scripts/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) SANITIZE=fuzzer BUILD=build/fuzzer \
		$(FUZZ_NAMES:%=build/fuzzer/tests/fuzz/fuzz_%)

$(BUILD)/tests/fuzz/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(ARCHIVE)
	@$(LINK) -fsanitize=fuzzer

# ThreadSanitizer is slow, so it gets the tests in which many threads meet.
THREADED_TESTS := tests/faults/test_mailbox.py \
	$(addprefix tests/integration/,test_faults.py test_absorb_safety.py test_stats.py \
	test_posix_data.py::test_threads_that_share_pages_lose_nothing)

test-sanitize: ## the integration tests under ASan and UBSan, and the threaded ones under TSan
	@scripts/install-deps build test
	@G_SLICE=always-malloc $(MAKE) --no-print-directory SANITIZE=address test-integration
	@$(MAKE) --no-print-directory SANITIZE=thread test-threads

test-threads:
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	G_SLICE=always-malloc $(PYTEST) -n 3 $(THREADED_TESTS)
