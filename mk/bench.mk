.PHONY: bench bench-growth soak bench-tools

bench: build bench-tools ## Compare with nginx, and with Fn if FN_SERVER is its binary (ARGS=--help)
	python3 benches/compare.py $(SERVER) $(if $(FN_SERVER),--fn $(FN_SERVER)) $(ARGS)

bench-growth: build bench-tools ## Show how costs grow with functions, containers and records
	python3 benches/growth.py $(SERVER)

soak: build bench-tools ## Watch memory, descriptors and the database under ten minutes of load
	python3 benches/growth.py $(SERVER) --soak 10

bench-tools:
	@for program in wrk nginx; do scripts/tool $$program >/dev/null; done
