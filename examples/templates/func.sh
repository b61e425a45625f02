#!/bin/sh
# Any script or Linux program will do: stdin is the request, stdout the reply, and stderr the log.
name=$(cat)
echo "Greeting ${name:-world}" >&2
echo "Hello, ${name:-world}!"
