# The repository's files that match, committed or not.
sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))

# Programs that plain rustc compiles, outside the workspace.
STATIC_PROGRAMS = $(call sources,'images/*/main.rs' 'testdata/*/main.rs')
INIT := agent/init/main.rs
PYTHON_FILES = $(call sources,'*.py')
NODE_FILES = $(call sources,'examples/*.js' 'examples/*.mjs' 'images/*.js' 'testdata/*.js')
BROWSER_FILES = $(call sources,'src/*.js')
SHELL_FILES = $(shell awk '/^(\#!.*[/ ](ba)?sh$$|\# shellcheck shell=)/ { print FILENAME } { nextfile }' $(call sources,))

CLIPPY := clippy-driver --edition 2024 --emit metadata --out-dir target/lint -D warnings
TSC_FLAGS := --allowJs --checkJs --noEmit --strict --skipLibCheck --target es2022
# Debian's Node, unlike others, comes with its types.
NODE_TYPES := target/tools/node-types/usr/share/nodejs/@types

.PHONY: lint lint-rust lint-python lint-js lint-shell lint-docs format

lint: lint-rust lint-python lint-js lint-shell lint-docs ## Check formatting, lints and types; warnings are fatal

lint-rust:
	cargo fmt --all --check
	rustfmt --edition 2024 --check $(STATIC_PROGRAMS) $(INIT)
	cargo clippy --locked --workspace --all-targets -- -D warnings
	cargo clippy --locked --workspace --all-targets --features kubernetes -- -D warnings
	for program in $(STATIC_PROGRAMS); do $(CLIPPY) $$program; done
	$(CLIPPY) -C panic=abort $(INIT)
	cd testdata/lambda-rust && cargo fmt --check && cargo clippy --locked --target-dir ../../target/fixtures -- -D warnings

# Many programs are named func.py, so mypy sees one at a time.
lint-python:
	$$(scripts/tool ruff) format --check $(PYTHON_FILES)
	$$(scripts/tool ruff) check $(PYTHON_FILES)
	mypy=$$(scripts/tool mypy); for file in $(PYTHON_FILES); do $$mypy --no-error-summary $$file; done

lint-js: $(NODE_TYPES)
	$$(scripts/tool eslint) --format unix --max-warnings 0 $(NODE_FILES) $(BROWSER_FILES)
	$$(scripts/tool tsc) $(TSC_FLAGS) --module commonjs --typeRoots $(NODE_TYPES) --types node $(NODE_FILES)
	$$(scripts/tool tsc) $(TSC_FLAGS) --module es2022 --moduleResolution node --lib es2022,dom,dom.iterable $(BROWSER_FILES)

$(NODE_TYPES):
	scripts/unpack-debs all target/tools/node-types nodejs

lint-shell:
	$$(scripts/tool shellcheck) --external-sources $(SHELL_FILES)

lint-docs:
	scripts/check-test-names docs/*.md

format: ## Format the Rust and Python sources
	cargo fmt --all
	rustfmt --edition 2024 $(STATIC_PROGRAMS) $(INIT)
	$$(scripts/tool ruff) format $(PYTHON_FILES)
