.PHONY: test-kubernetes

# A directory with etcd, kubectl and Kubernetes' servers. By default micromamba fetches them.
KUBERNETES_BIN ?= $(abspath build/kubernetes/bin)
KUBERNETES_PYTEST = KUBERNETES_BIN=$(abspath $(KUBERNETES_BIN)) $(PYTEST)
SNAPSHOT_CLIENT := github.com/kubernetes-csi/external-snapshotter/client/v8@v8.6.0
KUBERNETES_PARTS := $(KUBERNETES_BIN)/kube-apiserver build/snapshot-definitions build/fresh-root.tar

test-kubernetes: $(KUBERNETES_PARTS) ## the images under Podman, and the manifests on a real API server
	@packaging/install-deps build test ceph kubernetes
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools csi
	$(KUBERNETES_PYTEST) -n 2 --dist loadfile tests/kubernetes

$(abspath build/kubernetes/bin)/kube-apiserver:
	@command -v micromamba >/dev/null || { echo "This needs etcd, kubectl and Kubernetes' servers," \
		"1.34 or later. Install micromamba, which fetches them from conda-forge, or set" \
		"KUBERNETES_BIN to a directory that has them." >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath build/kubernetes) --override-channels \
		--channel conda-forge etcd kubernetes-client=1.34 kubernetes-server=1.34

build/snapshot-definitions: | go-toolchain
	$(GO) -C / mod download $(SNAPSHOT_CLIENT)
	install -D -m 644 -t $@ \
		"$$($(GO) -C / list -m -f '{{.Dir}}' $(SNAPSHOT_CLIENT))"/config/crd/snapshot.*.yaml
