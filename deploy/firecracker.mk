# The tests to run, as patterns for `go test -run`. An empty one leaves that part out.
SUITE ?= .
STORY ?= ^TestStoryEmbedded$$

FIRECRACKER_TESTS := bin/firecracker-tests

.PHONY: firecracker firecracker-if-useful install-firecracker test-firecracker firecracker-given

firecracker: ## Download the pinned release of Firecracker into bin, where berth finds it
	go run ./deploy/firecracker bin

firecracker-if-useful: | $(PREBUILD)
	@go run ./deploy/firecracker -if-useful bin

install: install-firecracker

# One that is there already stays: the sessions that it stored may not load on another version.
install-firecracker:
	@to='$(DESTDIR)$(PREFIX)/bin'; \
	if [[ -x bin/firecracker && ! -e $$to/firecracker ]]; then install -v -D -m 755 -t "$$to" bin/jailer bin/firecracker; fi

test-firecracker: firecracker-given setup-run berth ## Test on a real Firecracker: FIRECRACKER=path [JAILER=path]
	CGO_ENABLED=0 go test -c -tags firecracker -o $(FIRECRACKER_TESTS)/suite.test ./vmhost/internal/runtime/firecracker
	CGO_ENABLED=0 go test -c -o $(FIRECRACKER_TESTS)/story.test ./e2e
	CGO_ENABLED=0 go build -o $(FIRECRACKER_TESTS)/nested ./vmhost/internal/runtime/nested
	$(FIRECRACKER_TESTS)/nested -firecracker '$(FIRECRACKER)' -jailer '$(JAILER)' -berth bin/berth \
		-suite.test $(FIRECRACKER_TESTS)/suite.test -suite '$(SUITE)' \
		-story.test $(FIRECRACKER_TESTS)/story.test -story '$(STORY)'

firecracker-given:
	@test -n '$(FIRECRACKER)' || { echo 'Name the binaries: make test-firecracker FIRECRACKER=path JAILER=path' >&2; exit 1; }
