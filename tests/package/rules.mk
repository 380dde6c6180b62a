.PHONY: test-package

test-package: deb ## lintian; the packages, a clone and a container each run the main job
	@packaging/install-deps test package
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n 2 tests/package
