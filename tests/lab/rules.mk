# Each tests/lab/tools/NAME.c is one small program that the tests and benchmarks run.
.PHONY: lab-tools

lab-tools: $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/lab/tools/*.c))

$(BUILD)/lab/tools/%: $(BUILD)/tests/lab/tools/%.o $(ARCHIVE)
	@mkdir -p $(@D)
	@$(LINK)

$(BUILD)/lab/tools/rbd_disk: private LDLIBS += -lrbd -lrados
