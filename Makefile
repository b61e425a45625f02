# docs/testing.md explains the targets. Each topic keeps its own in mk/.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
MAKEFLAGS += --no-print-directory

# Where scripts/tool puts the programs that it obtains.
export PATH := $(CURDIR)/target/tools/bin:$(PATH)

PROFILE ?= release
SERVER := $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))/fnserver

.PHONY: help build run

help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | expand -t 16

build: ## Build the server (PROFILE=dev compiles sooner)
	cargo build --locked --profile $(PROFILE)

run: build ## Start the server, deploy a hello function and call it
	@exec scripts/run $(SERVER)

include $(sort $(wildcard mk/*.mk))
