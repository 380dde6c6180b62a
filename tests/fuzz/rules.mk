.PHONY: test-fuzz fuzz fuzzers

FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 120

test-fuzz: fuzzers ## a short run of each fuzzer, from a fixed seed
	@rm -rf build/fuzzer/quick
	@tests/fuzz/run build/fuzzer/quick '-seed=1 -runs=40000' $(FUZZ_NAMES)

fuzz: fuzzers ## run each fuzzer for FUZZ_SECONDS; its corpus grows in build/fuzzer/corpus
	@tests/fuzz/run build/fuzzer/corpus -max_total_time=$(FUZZ_SECONDS) $(FUZZ_NAMES)

fuzzers:
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) SANITIZE=fuzzer BUILD=build/fuzzer \
		$(FUZZ_NAMES:%=build/fuzzer/tests/fuzz/fuzz_%)

$(BUILD)/tests/fuzz/fuzz_%: $(BUILD)/tests/fuzz/fuzz_%.o $(ARCHIVE)
	@$(LINK) -fsanitize=fuzzer
