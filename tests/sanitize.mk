.PHONY: test-sanitize test-threads

# ThreadSanitizer is slow, so it gets the tests in which many threads meet.
THREADED_TESTS := tests/faults/test_mailbox.py \
	$(addprefix tests/integration/,test_faults.py test_absorb_safety.py test_stats.py test_walks.py \
	test_ring_calls.py::test_syncs_of_one_file_hold_up_no_write_and_share_a_flush \
	test_ring_limits.py::test_rule_15_a_freeze_has_the_ring_and_stops_it \
	test_posix_data.py::test_threads_that_share_pages_lose_nothing)

# Under ASan, the simulator takes half a minute for each.
SANITIZED_SEEDS := 1 100001 $(if $(LONG),200001 300001 400001)

test-sanitize: ## the integration tests under ASan and UBSan, and the threaded ones under TSan
	@packaging/install-deps build test
	@G_SLICE=always-malloc $(MAKE) --no-print-directory SANITIZE=address test-integration
	@$(MAKE) --no-print-directory -j$(JOBS) SANITIZE=address simulator
	printf '%s\n' $(SANITIZED_SEEDS) | G_SLICE=always-malloc xargs -P $(JOBS) -n 1 \
		build/address/simulate --crash-states 20000 --seed
	@$(MAKE) --no-print-directory SANITIZE=thread test-threads

# So many workers, because ThreadSanitizer makes a program sleep for a second as it exits.
test-threads:
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	G_SLICE=always-malloc $(PYTEST) -n 10 $(THREADED_TESTS)
