.PHONY: test-faults

test-faults: ## power cuts, kills, lost targets and rival mounts; BASS_SEED=N for other crashes
	@packaging/install-deps build test
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n $(LAB_WORKERS) tests/faults
