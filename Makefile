# `make` builds the programs into build/. `make help` lists the other targets, which stand
# beside what they run.

VERSION := 0.1.0

# SANITIZE=address (with UBSan) or SANITIZE=thread builds into a directory of its own.
SANITIZE ?=
BUILD ?= build$(if $(SANITIZE),/$(SANITIZE))
PYTHON ?= /usr/bin/python3
CLANG ?= clang
ifeq ($(origin CC),default)
CC := $(CLANG)
endif

LIBRARIES := fuse3 glib-2.0 libiscsi libbpf libxxhash libsodium liblz4 blkid libsystemd json-c
SANITIZE_address := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
SANITIZE_thread := -fsanitize=thread
SANITIZE_fuzzer := $(SANITIZE_address) -fsanitize=fuzzer-no-link

CFLAGS ?= -O2 -g
# Ask about the machine only when a recipe runs (=, not :=): `make deps all` changes the answers.
LIBRARY_CFLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(LIBRARIES)))
BASS_CPPFLAGS = -std=gnu17 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DFUSE_USE_VERSION=312 \
	-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_72 -DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_72 \
	-DBASS_VERSION='"$(VERSION)"' -I. -isystem $(BUILD) $(LIBRARY_CFLAGS) $(CPPFLAGS)
WARNINGS := -Wall -Wextra -Werror -Wshadow -Wmissing-prototypes
BASS_CFLAGS = $(WARNINGS) -pthread $(SANITIZE_$(SANITIZE)) $(CFLAGS)
LDLIBS = -Wl,--as-needed $(shell pkg-config --libs $(LIBRARIES)) -laio -lm
LINK = $(CC) $(BASS_CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

SOURCES := $(sort $(shell find agent cli common fuse target -name '*.c' 2>/dev/null))
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
SKELETONS := $(patsubst %.bpf.c,$(BUILD)/%.skel.h,$(wildcard bpf/*.bpf.c))
RULES := $(wildcard csi/*.mk packaging/*.mk preload/*.mk tests/*.mk tests/*/*.mk)
REQUIREMENTS := $(BUILD)/requirements-met
ARCHIVE := $(BUILD)/libbass.a
PROGRAMS := $(BUILD)/bassd $(BUILD)/bassctl $(BUILD)/bass-target
PRELOAD := $(BUILD)/libbass-ring.so

.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all clean deps help

all: $(PROGRAMS) $(PRELOAD) ## build bassd, bassctl with its library, and bass-target

$(BUILD)/bassd: $(BUILD)/agent/main.o $(ARCHIVE)
	$(LINK)
$(BUILD)/bassctl: $(BUILD)/cli/main.o $(ARCHIVE)
	$(LINK)
$(BUILD)/bass-target: $(BUILD)/target/main.o $(ARCHIVE)
	$(LINK)

$(ARCHIVE): $(filter-out %/main.o,$(OBJECTS))
	@rm -f $@
	@$(AR) qcs $@ $^

# -MT, so that the dependencies hold however BUILD is spelt next time.
$(BUILD)/%.o: %.c | $(REQUIREMENTS) $(SKELETONS)
	@mkdir -p $(@D)
	@echo "CC $<"
	@$(CC) $(BASS_CPPFLAGS) $(BASS_CFLAGS) -MD -MP -MT '$$(BUILD)/$*.o' -c -o $@ $<

BPF_FLAGS = -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -I. \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu -ffile-prefix-map=$(CURDIR)=.
BPFTOOL ?= $(shell packaging/find-bpftool)

$(BUILD)/bpf/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) | $(REQUIREMENTS)
	@mkdir -p $(@D)
	@echo "BPF $<"
	@$(CLANG) $(BPF_FLAGS) -c -o $@ $<
$(BUILD)/bpf/%.skel.h: $(BUILD)/bpf/%.bpf.o
	@$(BPFTOOL) gen skeleton $< name $*_bpf > $@

deps: ## install what the build needs (Debian or Ubuntu, as root)
	@packaging/install-deps build

# Everything that is compiled waits for this, and this for `deps` if that is asked for too.
$(REQUIREMENTS): packaging/check-requirements $(filter deps,$(MAKECMDGOALS))
	@CC='$(CC)' CLANG='$(CLANG)' BPFTOOL='$(BPFTOOL)' CPPFLAGS='$(CPPFLAGS)' \
		packaging/check-requirements
	@mkdir -p $(@D) && touch $@

clean: ## remove build/
	rm -rf build

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' Makefile $(RULES) | expand -t 18

include $(RULES)
-include $(shell find $(BUILD) -maxdepth 5 -type f -name '*.d' 2>/dev/null)
