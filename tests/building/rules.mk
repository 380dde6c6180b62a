# Does BASS build on machines other than this one?
.PHONY: test-building test-readme test-arm64

test-building: build/fresh-root.tar ## the README's build in a fresh root, make's refusals, and .ci/run
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n 2 tests/building

test-readme: build/fresh-root.tar ## the README's `make demo` and `make test`, each in a fresh root
	@packaging/install-deps build test
	$(PYTEST) -rP tests/building/long_readme.py

build/fresh-root.tar: tests/lab/debian-root
	@packaging/install-deps building
	@tests/lab/debian-root $@ --variant=apt --include=make

ARM64_SYSROOT := $(abspath build/arm64-sysroot)
ARM64_QEMU := qemu-aarch64 -L $(ARM64_SYSROOT)
ARM64_PKG_CONFIG := PKG_CONFIG_SYSROOT_DIR=$(ARM64_SYSROOT) \
	PKG_CONFIG_LIBDIR=$(ARM64_SYSROOT)/usr/lib/aarch64-linux-gnu/pkgconfig:$(ARM64_SYSROOT)/usr/share/pkgconfig

test-arm64: build/arm64-sysroot/unpacked ## cross-build into build/arm64, and run the unit tests emulated
	@packaging/install-deps build arm64
	@$(ARM64_PKG_CONFIG) $(MAKE) --no-print-directory -s -j$(JOBS) BUILD=build/arm64 \
		CC='$(CLANG) --target=aarch64-linux-gnu --sysroot=$(ARM64_SYSROOT)' all unit-programs
	@set -e; for program in $(notdir $(PROGRAMS)); do $(ARM64_QEMU) build/arm64/$$program --version; done
	@EMULATOR='$(ARM64_QEMU)' tests/unit/run $(UNIT_PROGRAMS:$(BUILD)/%=build/arm64/%)

build/arm64-sysroot/unpacked: tests/building/arm64-sysroot packaging/packages/build
	@packaging/install-deps build arm64
	@CLANG='$(CLANG)' tests/building/arm64-sysroot $(@D)
	@touch $@
