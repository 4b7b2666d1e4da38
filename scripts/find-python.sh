#!/bin/sh
# Prints the path of an interpreter of the version in .python-version.
set -eu
cd "$(dirname "$0")/.."
version=$(cat .python-version)
# A pyenv shim gives this variable precedence over the file.
export PYENV_VERSION="$version"

print_if_version_matches() {
    "$1" -c 'import sys
if "%d.%d" % sys.version_info[:2] != sys.argv[1]: sys.exit(1)
print(sys.executable)' "$version" 2>/dev/null
}

# Every directory of PATH is tried, since a shim that cannot run may precede a working interpreter.
IFS=:
for name in "python$version" python3; do
    for directory in $PATH; do
        case $directory in "$PWD"/.venv/*) continue ;; esac
        print_if_version_matches "$directory/$name" && exit
    done
done
print_if_version_matches "$(uv python find --system "$version" 2>/dev/null)" && exit

cat >&2 <<END
error: ringspar needs Python $version, and none is on PATH. Install it with one of
    uv python install $version
    pyenv install $version
    apt install python$version-venv
or specify an interpreter: make PYTHON=/path/to/python$version
END
exit 1
