.PHONY: test-ceph

test-ceph: ## rbd:// against a private Ceph cluster, with its faults
	@packaging/install-deps build test ceph
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(PYTEST) -n 3 --dist loadgroup tests/ceph
