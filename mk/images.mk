# The server's own image needs the server, and so has a target of its own.
IMAGES := $(filter-out images/server,$(patsubst %/Dockerfile,%,$(wildcard images/*/Dockerfile)))

.PHONY: images $(IMAGES)

images: $(IMAGES) ## Build the images under images/, with no registry

$(IMAGES):
	@scripts/image $@

.PHONY: server-image

server-image: build ## Build the server's image, with no registry
	@images/server/build-local $(SERVER) fnserver/server
