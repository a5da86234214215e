CONFORMANCE := github.com/opencontainers/distribution-spec/conformance@v0.0.0-20260831232431-97274622c111
APIDIFF := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
FAKE_GCS := github.com/fsouza/fake-gcs-server@v1.56.1
CRANE := github.com/google/go-containerregistry/cmd/crane@v0.22.1
AZURITE := azurite@3.37.0
PRETTIER := prettier@3.10.3
SPEGEL := github.com/spegel-org/spegel@v0.8.1
# The last release, whose exported Go names, stored data and replicas must keep working.
RELEASED := 3c387d4
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -s -w -X github.com/larder/larder/cmd/larder/internal/server.version=$(VERSION)
# gRPC's debug pages use html/template, which keeps the linker from dropping unused methods.
BUILDFLAGS := -trimpath -tags grpcnotrace -ldflags '$(LDFLAGS)'

# Programs that the build made or CI installed come before the machine's own.
TOOLS := PATH="$(CURDIR)/bin:$(CURDIR)/.tools/bin:$$PATH"

.PHONY: build run demo test e2e e2e-programs e2e-cluster e2e-rollout soak dist release
.PHONY: manifests console-libraries format-console help reference bench bench-fleet microbench lint

build: ## Build the static binary bin/larder
	CGO_ENABLED=0 go build $(BUILDFLAGS) -o bin/larder ./cmd/larder

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "make %-18s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

run: build ## Mirror the public registries on 127.0.0.1:5000; ARGS adds flags
	bin/larder serve $(ARGS)

demo: build ## Warm a list, stop its upstream and pull, with no network
	go run ./internal/demo bin/larder

# Most tests wait on sockets and timers, so many can share a core.
test: ## Run the tests that need only Go; TESTFLAGS=-race adds the race detector
	go test -parallel 16 -timeout 10m $(TESTFLAGS) ./...

e2e: e2e-programs e2e-cluster e2e-rollout ## Run the tests against real programs, as root

E2E_PROGRAMS := build $(addprefix .tools/bin/,azurite-blob conformance crane fake-gcs-server larder-released)
e2e-programs: $(E2E_PROGRAMS) ## Only those with containerd, Redis, object stores, a browser and the like
	$(TOOLS) go test -tags e2e -parallel 4 -count 1 -timeout 40m ./e2e $(TESTFLAGS)
	cd e2e/formats && $(TOOLS) go test -count 1 ./...

# Once on containerd 2, and once on the machine's own.
CONTAINERDS ?= $(CURDIR)/.tools/containerd2 /usr/bin
BED_PROGRAMS := build .tools/bin/crane .tools/bin/larder-released .tools/bin/spegel .tools/containerd2/containerd
IN_BED := go test -tags e2e -count 1 -exec $(CURDIR)/e2e/cluster/cluster.sh
e2e-cluster: $(BED_PROGRAMS) ## Only those in a Kubernetes cluster
	for dir in $(CONTAINERDS); do \
	  $(TOOLS) CONTAINERD_BIN=$$dir $(IN_BED) -timeout 30m $(TESTFLAGS) ./e2e/cluster || exit; \
	done

# Spegel needs containerd 2.
e2e-rollout: $(BED_PROGRAMS) ## Only those of rollouts to many nodes
	$(TOOLS) CONTAINERD_BIN=$(CURDIR)/.tools/containerd2 $(IN_BED) -timeout 30m $(TESTFLAGS) ./e2e/rollout

SOAK ?= 20m
SEED ?= 1
soak: $(E2E_PROGRAMS) ## Pull and warm under faults, kills and a full disk, as root
	$(TOOLS) go test -tags e2e -parallel 2 -count 1 -timeout 0 -v -run Soak ./e2e -soak $(SOAK) -seed $(SEED)

PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
GORELEASER = $(TOOLS) VERSION=$(VERSION) PLATFORMS='$(PLATFORMS)' REGISTRY=$(REGISTRY) LARDER_LDFLAGS='$(LDFLAGS)' \
  goreleaser release --clean
dist: ## Build the archives, SBOMs, chart and checksums into dist; needs goreleaser, syft and helm
	$(GORELEASER) --snapshot
	cp bin/chart/*.tgz dist/

# Without --snapshot, GoReleaser insists on a clean tree and a tag of the form v1.2.3.
release: ## The same for a tagged commit, and push the image and chart to REGISTRY; needs buildah too
	$(if $(REGISTRY),,$(error name the registry, as in REGISTRY=registry.example.com/team))
	$(GORELEASER)
	cp bin/chart/*.tgz dist/
	$(TOOLS) REGISTRY=$(REGISTRY) deploy/release/push $(VERSION) $(BUILDAH_FLAGS)

reference: ## Write docs/flags.md from the code
	go test -count 1 ./cmd/larder -run ReferenceOfFlags -update-reference

manifests: ## Render the chart into deploy/manifests
	for scope in cluster namespace; do \
	  $(TOOLS) helm template larder deploy/helm/larder --namespace larder --set scope=$$scope,mountConfigMap=true \
	    >deploy/manifests/$$scope.yaml || exit; \
	done

# The console has no build step, so its two libraries are kept in the repository as they are published.
UPLOT := uplot@1.6.32
LIT_HTML := lit-html@3.3.3
CONSOLE := warmers/internal/console/page
LIBRARIES := $(CONSOLE)/libraries
console-libraries: ## Copy the console's libraries from npm, after a change of their versions
	set -e; from=$$(mktemp -d); trap 'rm -rf $$from' EXIT; \
	$(TOOLS) npm install --prefix $$from --ignore-scripts --no-audit --no-fund $(UPLOT) $(LIT_HTML); \
	rm -rf $(LIBRARIES) && mkdir -p $(LIBRARIES); \
	tar -c -C $$from/node_modules uplot/LICENSE uplot/dist/uPlot.iife.min.js uplot/dist/uPlot.min.css lit-html/LICENSE \
	  lit-html/lit-html.js lit-html/directive.js lit-html/directive-helpers.js lit-html/directives/repeat.js | tar -x -C $(LIBRARIES)

FORMAT_CONSOLE = $(TOOLS) prettier --print-width 120 --embedded-language-formatting off '$(CONSOLE)/{,views/}*.{js,css}'
format-console: .tools/bin/prettier ## Format the console's scripts and style sheet
	$(FORMAT_CONSOLE) --write

bench: build ## Measure Larder beside distribution and nginx; ARGS=-h lists the options
	go run ./loadtest/internal/bench $(ARGS)

bench-fleet: $(BED_PROGRAMS) ## Measure rollouts to 8 and 24 nodes with Spegel, as root; ARGS='-nodes 8 -rounds 1' is quicker
	$(TOOLS) CONTAINERD_BIN=$(CURDIR)/.tools/containerd2 $(IN_BED) -timeout 90m -run '^$$' -bench Fleet -benchtime 1x \
	  ./e2e/rollout $(ARGS)

microbench: ## Run the Go benchmarks; BENCH selects some
	go test -run '^$$' -bench '$(or $(BENCH),.)' -benchmem -timeout 60m -p 1 ./...

lint: .tools/bin/apidiff .tools/bin/prettier ## Lint the code, workflows and scripts, and compare the Go API with the last release
	$(TOOLS) golangci-lint run
	go vet -tags e2e ./...
	go mod tidy -diff
	$(TOOLS) .ci/apidiff $(RELEASED)
	cd e2e/formats && $(TOOLS) golangci-lint run && go vet ./...
	$(FORMAT_CONSOLE) --check
	$(TOOLS) actionlint
	$(TOOLS) shellcheck deploy/release/* .ci/*

.tools/bin/apidiff:
	GOBIN="$(CURDIR)/.tools/bin" go install $(APIDIFF)

# The upgrade tests run the last release beside this one.
.tools/bin/larder-released: Makefile
	set -e; source=$$(mktemp -d); trap 'rm -rf $$source' EXIT; \
	git archive --output $$source/released.tar $(RELEASED); \
	tar -xf $$source/released.tar -C $$source; \
	rm -rf .tools/released && mkdir -p .tools/released && tar -xf $$source/released.tar -C .tools/released deploy/helm; \
	CGO_ENABLED=0 go -C $$source build -trimpath -o "$(CURDIR)/$@" ./cmd/larder

.tools/bin/conformance:
	GOBIN="$(CURDIR)/.tools/bin" go install $(CONFORMANCE)

# The tutorials name the same version.
.tools/bin/crane:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/.tools/bin" go install -trimpath $(CRANE)

.tools/bin/fake-gcs-server:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/.tools/bin" go install -trimpath -tags disable_grpc_modules $(FAKE_GCS)

# Azurite needs Node.js 22.
.tools/bin/azurite-blob:
	$(TOOLS) npm install --global --prefix "$(CURDIR)/.tools" --ignore-scripts --no-audit --no-fund $(AZURITE)

.tools/bin/prettier:
	$(TOOLS) npm install --global --prefix "$(CURDIR)/.tools" --ignore-scripts --no-audit --no-fund $(PRETTIER)

.tools/bin/spegel:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/.tools/bin" go install $(SPEGEL)

.tools/containerd2/containerd:
	CGO_ENABLED=0 GOBIN="$(CURDIR)/$(@D)" go install $(foreach program,containerd containerd-shim-runc-v2 ctr,github.com/containerd/containerd/v2/cmd/$(program)@v2.2.10)
