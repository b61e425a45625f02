# `scripts/image images/hello` compiles main.rs to ./function and builds this.
FROM scratch
COPY function /function
ENTRYPOINT ["/function"]
