.PHONY: test-kubernetes test-kubelet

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

test-kubelet: $(KUBERNETES_PARTS) deb csi build/node/root.img build/sidecars/built ## pods on BASS volumes, under a kubelet in a QEMU guest
	@packaging/install-deps build test ceph kubernetes vm
	@$(MAKE) --no-print-directory -j$(JOBS) all lab-tools
	$(KUBERNETES_PYTEST) -v tests/kubernetes/long_kubelet.py

build/node/root.img: tests/vm/build-image $(shell find tests/vm/rootfs -type f 2>/dev/null)
	@packaging/install-deps vm
	tests/vm/build-image $(@D) containerd containernetworking-plugins iptables librbd1 runc

# From source, so that the guest needs no container registry.
build/sidecars/built: tests/kubernetes/sidecars/go.mod | go-toolchain
	$(GO) -C $(<D) build $(GO_FLAGS) -ldflags -s -o $(abspath $(@D))/ tool
	@touch $@
