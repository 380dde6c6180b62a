.PHONY: test-simulator test-simulator-long simulator

SIMULATOR_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/sim/*.c))
SEED ?= 1

test-simulator: ## check crash states of the simulated volume, and that breaks show; needs no root
	@$(MAKE) --no-print-directory -j$(JOBS) simulator
	$(PYTEST) -n $(JOBS) tests/sim

test-simulator-long: ## a million crash states; SEED=N for others
	@$(MAKE) --no-print-directory -j$(JOBS) simulator
	$(BUILD)/simulate --seed $(SEED) --crash-states 1000000

simulator: $(BUILD)/simulate

$(BUILD)/simulate: $(SIMULATOR_OBJECTS) $(ARCHIVE)
	@$(LINK)

# For the tests: with one source of the product replaced by a broken copy, whose own
# assertions are off so that the simulator has to notice.
%.simulate: %.c $(SIMULATOR_OBJECTS) $(ARCHIVE)
	@$(CC) $(BASS_CPPFLAGS) $(BASS_CFLAGS) -w -DNDEBUG $(LDFLAGS) -o $@ $^ $(LDLIBS)
