#!/bin/sh
export _HANDLER="$1"
exec python3 -m awslambdaric "$1"
