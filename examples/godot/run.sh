#!/bin/sh
# Stands in for an exported game: ringspar train godot:examples/godot/run.sh
exec godot3-server --path "$(dirname "$0")" "$@"
