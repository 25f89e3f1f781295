#!/usr/bin/env bash
# Usage: deploy/gvisor/assemble.sh COMPILED FOLDER
# Replaces FOLDER with what compile.sh left in COMPILED and gVisor's three C programs. FOLDER is never half made.
set -euo pipefail
compiled=$(realpath "$1")
mkdir -p "$(dirname "$2")"
folder=$(realpath "$2")
cd "$(dirname "$0")"
# shellcheck source=deploy/gvisor/env.sh
. ./env.sh

if ! command -v gcc >/dev/null; then
	echo "gvisor: it needs gcc and the kernel's headers. \`make setup-build\` installs them." >&2
	exit 1
fi

work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
mkdir "$work/new"

go mod download gvisor.dev/gvisor
sources=$(go list -m -f '{{.Dir}}' gvisor.dev/gvisor)/runsc

# helper PROGRAM SOURCE_FOLDER
helper() {
	gcc -O2 -static -nostdlib -ffreestanding -fno-stack-protector -fno-builtin -o "$work/new/$1" "$sources/$2/$2.c"
}

helper gvisor-sentry-prewarmer prewarmer
helper gvisor-proc-umounter procumounter
helper runsc-fd-parking fdparking
cp "$compiled"/{runsc,gvisor_sentry,LICENSE} "$work/new"
# Under root, a sandbox runs as nobody.
chmod -R a+rX "$work/new"

[[ ! -e $folder ]] || mv "$folder" "$work/old"
mv "$work/new" "$folder"
