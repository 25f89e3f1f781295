.DEFAULT_GOAL := help
# Set-up comes before the build, and tests that run machines want every core.
.NOTPARALLEL:

PREFIX ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)

AGENT := vmhost/internal/template/agent/berth-agent
PAGE := web/dist/index.html
# Folders are inputs too, so that deleting a file rebuilds the page.
PAGE_INPUTS := $(shell find web/app web/client \( -name test -o -name dist -o -name node_modules \) -prune -o -print) \
	web/vite.config.js web/tsconfig.json
WEB_MODULES := web/node_modules/.package-lock.json
XTERM_MODULES := vmhost/internal/screen/testdata/xterm/node_modules/.package-lock.json

# A package that can reach a driver may run machines in its tests. Those take turns.
LIST_IMPORTS = go list -f '{{.ImportPath}} {{.Deps}} {{.TestImports}} {{.XTestImports}}' ./... | grep -v '^[^ ]*/e2e '
DRIVERS := /internal/machine/(qemu|firecracker|machinetest)

.PHONY: help run build agent install lint test bench clean setup-run setup-lint setup-test

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-18s%s\n", $$1, $$2 }' $(MAKEFILE_LIST)

run: setup-run build ## Install what is missing, build, and start `berth up $(ARGS)`
	bin/berth up $(ARGS)

build: agent $(PAGE) ## Write bin/berth, with the guest agent and the page inside
	CGO_ENABLED=0 go build -ldflags '-X main.version=$(VERSION)' -o bin/berth ./gateway/cmd/berth

agent:
	CGO_ENABLED=0 GOOS=linux GOARCH=amd64 go build -trimpath -buildvcs=false -ldflags '-s -w' -o $(AGENT) ./vmhost/cmd/berth-agent

install: build ## Copy berth to PREFIX/bin: ~/.local, or /usr/local for root
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/berth '$(DESTDIR)$(PREFIX)/bin/berth'

lint: setup-lint $(WEB_MODULES) ## Run golangci-lint, go vet, ESLint and tsc
	PATH="$(CURDIR)/.tools/bin:$$PATH" golangci-lint run ./...
	go vet ./...
	GOOS=darwin go vet ./gateway/cmd/berth
	GOOS=windows go vet ./gateway/cmd/berth
	cd web && npm run lint && npm run check

test: setup-test build $(XTERM_MODULES) ## Install what is missing, and run every test
	cd web && npm test
	go test -race -count=1 -timeout 10m $$($(LIST_IMPORTS) | grep -Ev '$(DRIVERS)' | cut -d ' ' -f 1)
	go test -race -count=1 -timeout 40m -p 1 $$($(LIST_IMPORTS) | grep -E '$(DRIVERS)' | cut -d ' ' -f 1)
	BERTH_TEST_BINARY='$(CURDIR)/bin/berth' go test -count=1 -timeout 40m ./e2e

bench: setup-test build ## Run the benchmarks, which check their own results
	BERTH_TEST_BINARY='$(CURDIR)/bin/berth' go test -run '^$$' -bench . -benchtime 1x -timeout 40m ./e2e

clean: ## Remove what was built; sessions, cached templates and .tools stay
	rm -rf bin $(AGENT) web/dist/* web/client/dist e2e/artifacts $(dir $(WEB_MODULES) $(XTERM_MODULES))

setup-run setup-lint setup-test:
	@deploy/setup.sh $(@:setup-%=%)

$(PAGE): $(WEB_MODULES) $(PAGE_INPUTS)
	cd web && npm run build

$(WEB_MODULES) $(XTERM_MODULES): %/node_modules/.package-lock.json: %/package.json %/package-lock.json
	cd $* && npm ci --include=dev --no-audit --no-fund

-include deploy/firecracker.mk
