#!/bin/sh
# Numba ignores a cache that it cannot write to, and the root file system may be read-only.
set -e
mkdir -p "$NUMBA_CACHE_DIR"
cp -R /opt/numba-cache/. "$NUMBA_CACHE_DIR"
exec "$@"
