.PHONY: test-image

test-image: ## Build deploy/Dockerfile with buildah, and serve a session from it with podman (as root)
	deploy/test-image.sh
