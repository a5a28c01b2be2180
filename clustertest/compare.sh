#!/usr/bin/env bash
# Measures BraidMQ beside NATS, Mosquitto and any FlashMQ, on this machine's loopback. Needs Linux,
# Go and Mosquitto. -help lists the flags, and docs/bench.md has the method.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
go build -C "$source" -o "$work/compare" ./clustertest/internal/compare

# Mosquitto does not raise its own limit, and Debian keeps it outside a user's PATH.
ulimit -n "$(ulimit -Hn)"
PATH="$PATH:/usr/sbin" "$work/compare" -source "$source" "$@" &

# In the background, since a shell passes no signal to a command that it waits for.
trap 'kill "$!" 2>/dev/null || true; wait; exit 130' INT TERM HUP
wait "$!"
