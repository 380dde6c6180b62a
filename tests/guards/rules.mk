.PHONY: test-guards

test-guards: ## remove each safety guard and see its test fail; GUARDS="6 NAME" for some
	@packaging/install-deps build test ceph
	$(PYTHON) -m tests.guards $(GUARDS)
