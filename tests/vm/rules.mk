.PHONY: test-vm

test-vm: deb ## boot Debian's 6.1 and 6.12 kernels with the packages, under QEMU
	@packaging/install-deps test vm
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools build/vm/root.img
	$(PYTEST) -n 2 tests/vm

build/vm/root.img: tests/vm/build-image $(shell find tests/vm/rootfs -type f 2>/dev/null)
	tests/vm/build-image $(@D)
