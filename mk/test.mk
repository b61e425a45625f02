TEST_IMAGES := $(patsubst %/Dockerfile,%,$(wildcard testdata/*/Dockerfile))
# Another file in mk/ adds to this with +=.
TEST_TOOLS += docker-registry

.PHONY: test chaos fixtures

test: fixtures ## Run every test but those of chaos and Kubernetes (ONLY=text picks by name)
	cargo test --locked --workspace --no-fail-fast $(ONLY)

chaos: ## Break things under load, and check that the server recovers
	cargo test --locked --workspace --test chaos -- --ignored --test-threads 1 $(ONLY)

# Tests obtain these on first use too. Doing it first shows progress, and failures once.
fixtures: images
	@for directory in $(TEST_IMAGES); do scripts/image $$directory; done
	@for program in $(TEST_TOOLS); do scripts/tool $$program; done
	@scripts/postgres obtain
