# `scripts/image testdata/lambda-rust` builds the crate as ./function and builds this.
FROM scratch
COPY function /function
ENTRYPOINT ["/function"]
