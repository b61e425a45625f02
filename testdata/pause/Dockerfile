FROM scratch
COPY function /pause
ENTRYPOINT ["/pause"]
