#!/usr/bin/env bash
# Usage: deploy/gvisor/compile.sh FOLDER
# Compiles gVisor's two Go programs into FOLDER, and puts the licences of all that they link beside them.
# It needs only Go, so it can run while set-up installs the rest.
set -euo pipefail
mkdir -p "$1"
out=$(realpath "$1")
cd "$(dirname "$0")"
# shellcheck source=deploy/gvisor/env.sh
. ./env.sh

if ! go version >/dev/null; then
	echo "gvisor: it is built with $GOTOOLCHAIN, which Go could not get from its module proxy. Put that Go on PATH as $GOTOOLCHAIN." >&2
	exit 1
fi

# A checkpoint loads only on the version that wrote it, and a build from source does not know its own.
version=$(go list -m -f '{{.Version}}' gvisor.dev/gvisor)
echo "gvisor: compiling $version, which takes a few minutes the first time" >&2
go build -ldflags "-s -w -X gvisor.dev/gvisor/runsc/version.version=$version" -o "$out/" gvisor.dev/gvisor/runsc ./sentry

# licences prints those of Go and of each module, gVisor's first.
licences() {
	local module folder file
	cat "$(go list -m -f '{{.Dir}}' gvisor.dev/gvisor)/LICENSE"
	{
		echo "Go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' gvisor.dev/gvisor/runsc ./sentry |
			grep -v '^gvisor.dev/gvisor ' | LC_ALL=C sort -u
	} | while read -r module folder; do
		for file in "$folder"/{LICENSE,NOTICE}*; do
			[[ -f $file ]] || continue
			printf '\n\n======== %s: %s ========\n\n' "$module" "${file##*/}"
			cat "$file"
		done
	done
}

licences >"$out/LICENSE"
mv "$out/sentry" "$out/gvisor_sentry"
# Last, for make: Go leaves a program alone that is up to date.
touch "$out/compiled"
