.PHONY: test-kubernetes

test-kubernetes: ## Test on a Kubernetes cluster of two nodes, and remove it (needs root)
	scripts/kubernetes/test $(ONLY)
