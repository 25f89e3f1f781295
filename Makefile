.DEFAULT_GOAL := help
SHELL := bash
.SHELLFLAGS := -o pipefail -c
MAKEFLAGS += --no-print-directory

# Set-up puts Node.js there on a system whose own is too old.
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# Only the race detector needs cgo. All else shares one compilation of the dependencies.
export CGO_ENABLED := 0
# With -trimpath the agent shares what berth has compiled, and a debugger's tables take long to write.
# Your own GOFLAGS come last, and win: -gcflags=all= brings the tables back.
ifeq ($(MAKELEVEL),0)
export GOFLAGS := -trimpath -gcflags=all=-dwarf=false $(shell go env GOFLAGS 2>/dev/null)
endif
# Go's tools spend much of their time collecting garbage.
ROOMY := GOGC=400
# One more than there are cores, since tests also wait.
WORKERS ?= $(shell n=$$(getconf _NPROCESSORS_ONLN); echo $$((n < 6 ? n + 1 : 6)))
# Set-up and the default template are long chains of steps that use one core or wait. Compiling needs only Go and
# can use every core, so it runs beside them, under nice. What needs the system's packages waits for SETUP.
SIDE_BY_SIDE = $(MAKE) -j SETUP=setup-run setup-run
TIMED = TIMEFORMAT='$@ took %0R s, and %0U + %0S s of CPU'; time

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)

AGENT := vmhost/internal/template/agent/berth-agent
PAGE := web/dist/index.html
# Folders are inputs too, so that deleting a file rebuilds the page.
PAGE_INPUTS := $(shell find web/app web/client \( -name test -o -name dist -o -name node_modules -o -name schema.ts \) -prune -o -print) \
	web/vite.config.js web/tsconfig.json web/schema.js protocol/openapi.yaml
WEB_MODULES := web/node_modules/.package-lock.json
TEST_MODULES := $(addsuffix /node_modules/.package-lock.json,vmhost/internal/screen/testdata/xterm web/e2e/e2b)

# gVisor runs the guests' programs on this CPU, so only x86-64 Linux has a use for it.
GVISOR := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),bin/gvisor/runsc)
GVISOR_COMPILED := .tools/gvisor/compiled
GVISOR_HOME = $(PREFIX)/lib/berth/gvisor

PREBUILD := .tools/prebuild

VENV_PYTHON := '$(CURDIR)/.tools/python/bin/python'

# The programs that benchmarks run are a module of their own, which ./... does not reach.
BENCH_MODULE := e2e/bench

DRIVER_EXAM := ./vmhost/internal/runtime/gvisor ./vmhost/internal/runtime/qemu
UNIT_PACKAGES = $(filter-out $(shell go list -find ./e2e ./e2e/fast $(DRIVER_EXAM)),$(shell go list -e -find ./...))
# Only the compiler and the linker get room. go test must start the tests itself, with no -exec:
# a program just linked can still be "busy", and it tries again only when it sees that error.
GO_TEST := go test -toolexec 'env $(ROOMY)' -count=1 -vet=off
# This shows what was skipped, and fails on it in CI. The workers of e2e do the same.
REPORTED := -json | go run ./e2e/testreport
# From its own folder, go test prints as it goes.
E2E := cd e2e && BERTH_TEST_BINARY='$(CURDIR)/bin/berth' $(GO_TEST)
KERNELS := vmhost/internal/agent/kernels

# golangci-lint would take results from its shared cache that name the files of another checkout.
GO_LINT := $(ROOMY) GOMEMLIMIT=3GiB GOLANGCI_LINT_CACHE='$(CURDIR)/.tools/lint-cache' golangci-lint run ./...

.PHONY: help run build berth agent install lint ready test test-web test-python test-unit test-fast test-driver test-e2e bench chaos chaos-long chaos-first-release validate clean
.PHONY: setup-first setup-build setup-run setup-lint setup-test setup-dist default-template $(PREBUILD)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-18s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# The Redis client takes half a minute to optimise, and `berth up` needs no Redis.
run: export GOFLAGS += '-gcflags=github.com/redis/...=-dwarf=false -N -l'
# A file of settings may name another cache, or a bucket that has the template.
run: setup-first ## Install what is missing, build, and start `berth up $(ARGS)`
	+@$(SIDE_BY_SIDE) build firecracker-if-useful $(if $(BERTH_CONFIG)$(findstring --config,$(ARGS)),,default-template)
	bin/berth up $(ARGS)

build: berth $(GVISOR) ## Write bin/berth, with the guest agent and the page inside, and bin/gvisor

berth: agent $(PAGE) | $(if $(SETUP),$(PREBUILD))
	$(ROOMY) nice go build -buildvcs=false -ldflags '-X main.version=$(VERSION)' -o bin/berth ./gateway/cmd/berth

agent:
	$(ROOMY) GOOS=linux GOARCH=amd64 go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(AGENT) ./vmhost/cmd/berth-agent

# One Go build follows another, since two at once would both compile what they share.
$(PREBUILD): agent
	$(ROOMY) go build -buildvcs=false -o $@ ./vmhost/cmd/prebuild

# If this fails, whatever needs the template tries again, and says why it cannot go on.
default-template: $(PREBUILD) | $(SETUP)
	@$(PREBUILD) || true

install: setup-build build ## Copy berth to PREFIX/bin, and gVisor to PREFIX/lib/berth: ~/.local, or /usr/local for root
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/berth '$(DESTDIR)$(PREFIX)/bin/berth'
ifneq ($(GVISOR),)
	install -D -m 644 -t '$(DESTDIR)$(GVISOR_HOME)' bin/gvisor/LICENSE
	install -m 755 -t '$(DESTDIR)$(GVISOR_HOME)' bin/gvisor/{runsc,gvisor}*
	@[[ -n '$(DESTDIR)' ]] || deploy/namespaces.sh '$(PREFIX)/bin/berth'
endif

lint: setup-lint ## Run golangci-lint, which includes go vet, then ESLint, tsc, ruff and mypy
	@$(MAKE) $(WEB_MODULES)
	@$(TIMED) $(GO_LINT)
	@$(TIMED) (cd $(BENCH_MODULE) && $(GO_LINT))
	@$(if $(GVISOR),$(TIMED) deploy/gvisor/lint.sh)
	cd web && npm run lint && npm run check
	cd protocol/python && $(VENV_PYTHON) -m ruff check . && $(VENV_PYTHON) -m mypy
	cd protocol/python && $(VENV_PYTHON) -m ruff check --config pyproject.toml ../../$(KERNELS)
	cd protocol/python && $(VENV_PYTHON) -m mypy --ignore-missing-imports ../../$(KERNELS)/python.py
	web/node_modules/.bin/eslint --config web/eslint.config.js $(KERNELS)
	web/node_modules/.bin/tsc --project $(KERNELS)
	cd e2e/testdata/e2b && $(VENV_PYTHON) -m ruff check .

ready: setup-first
	+@$(TIMED) $(SIDE_BY_SIDE) setup-test build $(TEST_MODULES) $(ALSO)

# The last two fill every core by themselves, so each runs alone. A part that fails stops no other.
test: ALSO := default-template
test: ready ## Install what is missing, and run the six parts below
	@$(MAKE) -o ready -k -j test-web test-python test-unit test-driver; earlier=$$?; \
	$(MAKE) -o ready -o setup-test -k -j1 test-fast test-e2e && exit $$earlier

test-web: ready ## Test the page and the TypeScript client
	@$(TIMED) (cd web && npm test)

test-python: ready ## Test the Python SDK
	@$(TIMED) (cd protocol/python && $(VENV_PYTHON) -m pytest -q)

test-unit: ready ## Test the Go packages, under the race detector
	@$(TIMED) CGO_ENABLED=1 $(GO_TEST) -race -p $(WORKERS) -timeout 10m $(UNIT_PACKAGES) $(REPORTED)

# It needs no bin/berth. Its tests mostly wait, so they all run at once.
test-fast: setup-test $(WEB_MODULES) ## Test gateway, vmhost and agent in one process, under the race detector and with no VM
	@$(TIMED) CGO_ENABLED=1 $(GO_TEST) -race -parallel 64 -timeout 10m ./e2e/fast $(REPORTED)

test-driver: ready ## Give gVisor and QEMU the driver exam, building the default image if need be
	@$(TIMED) BERTH_GVISOR='$(CURDIR)/bin/gvisor' $(GO_TEST) -timeout 30m $(DRIVER_EXAM) $(REPORTED)

test-e2e: ready ## Test bin/berth end to end, in WORKERS processes
	@$(TIMED) ($(E2E) -timeout 0 -workers $(WORKERS))

bench: ready ## Run the benchmarks, which check their own results
	@deploy/setup.sh bench
	$(ROOMY) go build -C $(BENCH_MODULE) -buildvcs=false -o ../../bin/bench/ ./...
	$(E2E) -run '^$$' -bench . -benchtime 1x -timeout 40m

chaos: ready ## Run the chaos tests at their full size
	export BERTH_CHAOS=full; $(E2E) -run '^TestChaos' -v -timeout 3h

chaos-long: ready ## Strike a cluster 1,000 times, or BERTH_CHAOS_STRIKES
	export BERTH_CHAOS=long; $(E2E) -run '^TestChaosStorm$$' -v -timeout 0

chaos-first-release: ready .tools/releases/fb08b98/built ## Show that the chaos checker fails on the first release
	$(E2E) -tags upgrade -run '^TestChaosOnTheFirstRelease$$' -v -timeout 1h -releases fb08b98

validate: ## Check the deployment files with those of their tools that are installed
	deploy/validate.sh

clean: ## Remove what was built; sessions, cached templates, Firecracker and installed tools stay
	rm -rf $(filter-out bin/firecracker bin/jailer,$(wildcard bin/*)) dist $(AGENT) $(PREBUILD) $(dir $(GVISOR_COMPILED)) web/dist/* web/client/dist web/client/schema.ts e2e/artifacts $(dir $(WEB_MODULES) $(TEST_MODULES))

# Whatever may ask for a password, before other steps print over the question. Root needs no AppArmor profile.
setup-first:
	@deploy/setup.sh first
	@deploy/namespaces.sh $(if $(filter 0,$(shell id -u)),,bin/berth $(GVISOR))

setup-build setup-run setup-lint setup-test setup-dist:
	@deploy/setup.sh $(@:setup-%=%)

setup-test $(WEB_MODULES) $(TEST_MODULES): | $(SETUP)

$(GVISOR_COMPILED): $(addprefix deploy/gvisor/,compile.sh env.sh go.mod go.sum) $(wildcard deploy/gvisor/sentry/*.go)
	nice deploy/gvisor/compile.sh $(@D)

bin/gvisor/runsc: $(GVISOR_COMPILED) deploy/gvisor/assemble.sh | $(SETUP)
	deploy/gvisor/assemble.sh $(<D) $(@D)

$(PAGE): $(WEB_MODULES) $(PAGE_INPUTS)
	cd web && npm run build

$(WEB_MODULES) $(TEST_MODULES): %/node_modules/.package-lock.json: %/package.json %/package-lock.json
	cd $* && npm ci --include=dev --no-audit --no-fund

-include $(wildcard deploy/*.mk)
