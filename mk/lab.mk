# Each lab/tools/NAME.c is one small program that the tests and benchmarks run.
.PHONY: lab-tools

lab-tools: $(patsubst %.c,$(BUILD)/%,$(wildcard lab/tools/*.c))

$(BUILD)/lab/tools/%: $(BUILD)/lab/tools/%.o $(ARCHIVE)
	@$(LINK)
