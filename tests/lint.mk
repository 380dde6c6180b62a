.PHONY: lint lint-go format format-go tidy

C_FILES = $(shell find agent bpf cli common fuse preload target tests -name '*.[ch]' 2>/dev/null)
LINTERS := build/linters/bin
# That of the toolchain which go.mod chooses.
GOFMT = "$$(go -C csi env GOROOT)/bin/gofmt"

lint: ## clang-format, clang-tidy, ruff and mypy
	@packaging/install-deps build test lint
	@$(MAKE) --no-print-directory $(LINTERS)/ruff
	@clang-format --dry-run --Werror $(C_FILES)
	$(LINTERS)/ruff check .
	$(LINTERS)/ruff format --check .
	$(LINTERS)/mypy
	@$(MAKE) --no-print-directory -k -j$(JOBS) tidy

lint-go: go-toolchain ## gofmt and go vet
	@! $(GOFMT) -d csi | grep .
	$(GO) -C csi vet $(GO_FLAGS) ./...

format: $(LINTERS)/ruff ## rewrite the sources in the project's format
	@clang-format -i $(C_FILES)
	$(LINTERS)/ruff format .

format-go: go-toolchain ## the same for Go
	@$(GOFMT) -w csi

tidy: $(patsubst %.c,$(BUILD)/%.tidy,$(filter %.c,$(C_FILES)))

$(BUILD)/bpf/%.bpf.tidy: bpf/%.bpf.c $(BUILD)/bpf/%.bpf.o .clang-tidy
	@clang-tidy --quiet $< -- $(BPF_FLAGS) 2>/dev/null && touch $@
$(BUILD)/%.tidy: %.c $(BUILD)/%.o .clang-tidy
	@clang-tidy --quiet $< -- $(BASS_CPPFLAGS) 2>/dev/null && touch $@

$(LINTERS)/ruff:
	$(PYTHON) -m venv build/linters
	$(LINTERS)/pip install --quiet ruff==0.12.12 mypy==1.17.1
