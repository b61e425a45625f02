# `scripts/image testdata/function` compiles main.rs to ./function and builds this.
FROM scratch
COPY function /function
ENTRYPOINT ["/function"]
