#!/bin/sh
# The image's entry point: runs berth with these arguments.
set -eu

# Variables that hold secrets may lie beside the keys, one NAME=VALUE to a line.
if [ -e "$BERTH_DATA/keys/environment" ]; then
	set -a
	# shellcheck source=/dev/null
	. "$BERTH_DATA/keys/environment"
	set +a
fi

# The cache links to the template's files, so it needs a copy on its own file system.
case ${1:-} in up | vmhost | doctor)
	for built in /usr/share/berth/images/default-*; do
		copy=$BERTH_CACHE/images/${built##*/}
		if [ -d "$built" ] && [ ! -d "$copy" ]; then
			mkdir -p "$BERTH_CACHE/images"
			# Those of earlier releases, and any that was cut short.
			rm -rf "$BERTH_CACHE"/images/default-*
			cp -R "$built" "$copy.part"
			sync "$copy.part"/*
			mv "$copy.part" "$copy"
		fi
	done
	;;
esac

case ${1:-} in up | vmhost) ;; *) exec berth "$@" ;; esac

# If the vmhost dies, the keepers of its gVisor sandboxes save their files, so the container must last until they end.
setpriv --pdeathsig KILL berth "$@" &
server=$!
trap 'kill -TERM "$server" 2>/dev/null || true' TERM INT HUP
while kill -0 "$server" 2>/dev/null; do
	wait "$server" || true # a signal ends the wait too
done
status=0
wait "$server" || status=$?
while [ "$status" -ne 0 ] && grep -qs '^berth-keeper' /proc/[0-9]*/cmdline; do
	sleep 0.2 || true
done
exit "$status"
