#!/usr/bin/env bash
# Runs the first two blocks of commands in README.md as they are written, and checks
# what they print. It is for the new systems of fresh.sh, at the top of a clone:
# the server that it starts ends with their namespaces.
set -euo pipefail

die() {
	printf 'readme: %s\n' "$*" >&2
	exit 1
}

# block NUMBER prints a block of shell commands from the README.
block() {
	awk -v wanted="$1" '/^```/ { inside = $0 == "```sh" && ++seen == wanted; next } inside' README.md
}

# expect PATTERN OUTPUT MEANING
expect() {
	grep -Eq "$1" <<<"$2" || die "$3"
}

for program in curl gcc mmdebstrap node npm python3 qemu-system-x86_64; do
	! command -v $program || die "the system is not new: it has $program"
done

# The first line stays running, and the rest of its block is for another terminal.
start=$(block 1 | sed -n 1p)
printed=$(mktemp)
bash -c "$start" 2>&1 | tee "$printed" &
server=$!
until grep -q '/#token=' "$printed"; do
	kill -0 $server 2>/dev/null || die "there is no link, after: $(grep -Ev '^make(\[[0-9]+])?: ' "$printed" | tail -n 1)"
	sleep 1
done
echo "The link came after $SECONDS s."

# shellcheck disable=SC2016 # the guest expands it
typed='. /etc/os-release; echo "$((6 * 7)) on $ID $VERSION_ID"; sudo dmesg | head -n 1'
screen=$(bash -ec "$(block 1 | sed 1d)" <<<"$typed") || die "the shell failed"
echo "$screen"
expect 'user@.*/workspace.*\$ ' "$screen" "the shell showed no prompt"
expect '42 on debian 13' "$screen" "the shell did not answer from Debian 13"
expect 'Starting gVisor' "$screen" "the session's kernel is not gVisor"

answer=$(bash -ec "$(block 2)") || die "the second block failed"
echo "$answer"
expect '^42$' "$answer" "the second block did not print 42"
