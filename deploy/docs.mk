.PHONY: docs test-docs

docs: ## Write the docs' tables of settings, limits and errors from the code
	go test -count=1 ./gateway/cmd/berth -run '^TestGeneratedTablesAreCurrent$$' -update

test-docs: ready ## Run the docs' examples, also the slow ones that test-e2e leaves out
	@$(TIMED) (export BERTH_DOCS=full; $(E2E) -run '^TestDocs' -v -timeout 30m)
