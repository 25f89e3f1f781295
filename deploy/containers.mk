.PHONY: test-containers

test-containers: ready ## Build the recipe containers, and run Docker and Podman in its microVMs
	@$(TIMED) ($(E2E) -tags containers -run '^TestContainer' -v -timeout 2h)
