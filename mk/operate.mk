TEST_TOOLS += haproxy promtool schemathesis systemd-analyze

.PHONY: dist

dist: build ## Pack a release archive in target/dist
	@scripts/dist $(SERVER) target/dist
