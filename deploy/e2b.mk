.PHONY: test-e2b

test-e2b: ready ## Run E2B's own tests, from E2B=a folder with its checkouts E2B and code-interpreter
	@[[ -d '$(E2B)' ]] || { echo 'usage: make test-e2b E2B=FOLDER' >&2; exit 2; }
	@$(TIMED) ($(E2E) -tags e2b -run '^TestE2BsOwnTests$$' -v -timeout 2h -e2b '$(abspath $(E2B))')
