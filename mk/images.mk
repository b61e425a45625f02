# The server's own image needs the server, and so has a target of its own.
IMAGES := $(filter-out images/server,$(patsubst %/Dockerfile,%,$(wildcard images/*/Dockerfile)))

.PHONY: images $(IMAGES)

images: $(IMAGES) ## Build the images under images/, with no registry

$(IMAGES):
	@scripts/image $@
