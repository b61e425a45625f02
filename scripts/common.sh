# shellcheck shell=bash
# Shared by the scripts. Each prints its result on stdout, and all else on stderr.

set -euo pipefail
shopt -s inherit_errexit

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export root
readonly content_label=fnserver.content

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

# Sets $scratch to a directory that is removed at exit.
make_scratch() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# Holds the lock named $1, against all of this user's checkouts, until the script exits.
lock() {
    local locks=${TMPDIR:-/tmp}/fnserver-locks-$UID
    mkdir -p "$locks"
    exec 9>"$locks/${1//\//-}"
    flock 9
}

digest() {
    sha256sum | cut -c1-16
}

# Whether the image $1 exists, and was built from content with the digest $2.
is_built() {
    local format="{{index .Config.Labels \"$content_label\"}}"
    [[ $(docker image inspect --format "$format" "$1" 2>/dev/null) == "$2" ]]
}

# `docker build`, silent unless it fails.
docker_build() {
    local output
    output=$(docker build --force-rm "$@" 2>&1) || fail "$output"
}
