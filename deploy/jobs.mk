.PHONY: test-jobs

test-jobs: ready ## Do everyday jobs with real projects in sessions, also the slow ones that test-e2e leaves out
	@$(TIMED) ($(E2E) -tags jobs -run '^TestJob' -v -timeout 3h)
