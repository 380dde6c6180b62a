.PHONY: test-posix

POSIX_TOOLS ?= build/posix-tools

test-posix: ## pjdfstest, fsx, random operations and real programs, against the lower file system
	@packaging/install-deps build test
	@tests/posix/install-tools $(POSIX_TOOLS)
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	PATH=$(abspath $(POSIX_TOOLS))/bin:$$PATH $(PYTEST) -n $(LAB_WORKERS) tests/posix
