# What a release holds. Only the Linux x86-64 binary can run machines; the others are the client.
PLATFORMS ?= linux/amd64 darwin/arm64 darwin/amd64 windows/amd64

.PHONY: dist

dist: setup-dist build ## Write dist/: binaries, the Python wheel, the npm tarball and SHA256SUMS
	rm -rf dist && mkdir dist
	for platform in $(PLATFORMS); do deploy/package.sh "$$platform" '$(VERSION)' || exit; done
	cp LICENSE protocol/python/
	$(VENV_PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist ./protocol/python
	cd web/client && npm pack --silent --pack-destination ../../dist
	cd dist && sha256sum -- * >SHA256SUMS
