# Each tests/lab/tools/NAME.c is one small program that the tests and benchmarks run.
.PHONY: lab-tools

lab-tools: $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/lab/tools/*.c))

$(BUILD)/lab/tools/%: $(BUILD)/tests/lab/tools/%.o $(ARCHIVE)
	@mkdir -p $(@D)
	@$(LINK)

$(BUILD)/lab/tools/rbd_disk: private LDLIBS += -lrbd -lrados

# It stands for a user's program. Sanitizers change what vfork and cancellation do.
$(BUILD)/lab/tools/ring_%: tests/lab/tools/ring_%.c | $(REQUIREMENTS)
	@mkdir -p $(@D)
	@$(CC) $(BASS_CPPFLAGS) $(WARNINGS) $(CFLAGS) $(LDFLAGS) -o $@ $< $(LDLIBS)
