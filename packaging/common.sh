#!/usr/bin/env bash
# What the scripts in this folder share. Sourced, not run.

REPOSITORY=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# The tools' output is read below.
export LC_ALL=C

fail() {
    echo "error: $*" >&2
    exit 1
}

wrong_call() {
    echo "error: $*" >&2
    exit 2
}

# need COMMAND:DEBIAN_PACKAGE...
need() {
    local tool commands=() packages=()
    for tool; do
        command -v "${tool%:*}" >/dev/null || commands+=("${tool%:*}") packages+=("${tool#*:}")
    done
    ((${#commands[@]} == 0)) || fail "missing ${commands[*]}; on Debian or Ubuntu: sudo apt-get install ${packages[*]}"
}

check_program() {
    [[ $1 == joinagent || $1 == joinagent-control ]] ||
        wrong_call "there is no program '$1'; choose joinagent or joinagent-control"
}

check_arch() {
    [[ $1 == x86_64 || $1 == aarch64 ]] || wrong_call "the architecture '$1' is not supported; choose x86_64 or aarch64"
}

debian_arch() {
    if [ "$1" = x86_64 ]; then echo amd64; else echo arm64; fi
}

target_folder() {
    cargo metadata --manifest-path "$REPOSITORY/Cargo.toml" --format-version 1 --no-deps |
        sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# check_binary FILE ARCH: a package declares no C library, so its program must need none.
check_binary() {
    local headers machine=AArch64
    [ "$2" = aarch64 ] || machine=X86-64
    headers=$(readelf --file-header --program-headers "$1") || fail "$1 is not a Linux program"
    grep -q "Machine:.*$machine" <<<"$headers" || fail "$1 is not built for $2"
    if grep -qw INTERP <<<"$headers"; then fail "$1 is not static: it names an interpreter"; fi
}
