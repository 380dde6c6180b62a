.PHONY: demo bench bench-paper bench-publish bench-stack

BENCH_COMMAND = BASS_BUILD=$(abspath $(BUILD)) $(PYTHON) -m tests.bench

# Says why the machine cannot run the lab before it installs the lists $(1) and builds.
define prepare-lab
@[ "$$(id -u)" = 0 ] || { echo "make $@ mounts file systems, so it must run as root." >&2; exit 1; }
@[ ! -x $(PYTHON) ] || $(PYTHON) -m tests.lab
@packaging/install-deps build $(1)
@$(MAKE) --no-print-directory -s -j$(JOBS) all lab-tools
endef

demo: ## compare BASS with plain iSCSI on a private target, in under two minutes
	$(call prepare-lab,demo)
	@$(BENCH_COMMAND) demo

bench: ## run every experiment but the paper's, or those in BENCH="NAME..."
	$(call prepare-lab,demo bench ceph)
	@$(BENCH_COMMAND) run $(BENCH)

bench-paper: ## run the paper's PostMark, Sysbench and YCSB at full size
	$(call prepare-lab,demo bench)
	@$(BENCH_COMMAND) run paper

bench-publish: ## put the last measurements into docs/performance.md
	@packaging/install-deps plots
	@$(BENCH_COMMAND) publish

bench-stack: ## count the bytes of SQLite on LVM on LUKS, in the QEMU guest
	$(call prepare-lab,test vm)
	@$(MAKE) --no-print-directory build/vm/root.img
	@$(BENCH_COMMAND).stacked
