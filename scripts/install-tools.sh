#!/bin/sh
# Installs the external programs that the tests run, if missing. Only Redis is required: a
# test that needs another one is skipped without it, or fails if CI=true.
set -eu
cd "$(dirname "$0")/.."
tools="$PWD/.tools"
PATH="$tools/bin:$PATH"
mkdir -p "$tools/bin"

has_command() { command -v "$1" >/dev/null; }

run_as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Arguments: PROGRAM PACKAGE. One environment per package avoids dependency conflicts.
install_from_conda_forge() {
    has_command micromamba || return 1
    micromamba create --yes --quiet --override-channels -c conda-forge -p "$tools/envs/$2" "$2" \
        && ln -sf "$tools/envs/$2/bin/$1" "$tools/bin/$1"
}

# Arguments: PROGRAM PACKAGE. Only unpacks, because installing the package would start a service.
unpack_from_apt() {
    has_command apt-get || return 1
    mkdir -p "$tools/debs"
    (
        cd "$tools/debs"
        apt-get download -qq "$2" \
            || { run_as_root apt-get update -qq && apt-get download -qq "$2"; }
    ) && dpkg-deb --extract "$tools/debs/$2"_*.deb "$tools/debs/$2" \
        && [ -x "$tools/debs/$2/usr/bin/$1" ] && ln -sf "$tools/debs/$2/usr/bin/$1" "$tools/bin/$1"
}

install_from_apt() {
    has_command apt-get && run_as_root apt-get update -qq \
        && run_as_root apt-get install -qq --yes "$1"
}

install_redis() {
    install_from_conda_forge redis-server redis-server && return
    has_command brew && brew install redis && return
    install_from_apt redis-server
}

warn_missing() { echo "could not install $1; the tests that need it will not run" >&2; }

has_command redis-server || install_redis \
    || { echo "error: could not install redis-server; install it, then retry" >&2; exit 1; }
has_command chromium || install_from_apt chromium || warn_missing chromium
has_command godot3-server || install_from_apt godot3-server || warn_missing godot3-server
for entry in grpcurl kubectl:kubernetes-client docker-compose prometheus; do  # PROGRAM[:PACKAGE]
    program=${entry%:*} package=${entry#*:}
    has_command "$program" || install_from_conda_forge "$program" "$package" \
        || warn_missing "$program"
done
# conda-forge's Prometheus has no promtool. Debian has it in prometheus or in promtool.
has_command promtool || unpack_from_apt promtool prometheus || unpack_from_apt promtool promtool \
    || warn_missing promtool

schema=tests/deploy/schema
[ "$schema/node_modules/.package-lock.json" -nt "$schema/package-lock.json" ] \
    || { has_command npm && npm ci --silent --ignore-scripts --prefix "$schema"; } \
    || warn_missing "Grafana's schema (it needs npm)"
