#!/usr/bin/env bash
# Checks this module's Go, which is newer than golangci-lint reads. It shares what compile.sh has compiled.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=deploy/gvisor/env.sh
. ./env.sh

"$(go env GOROOT)/bin/gofmt" -d . | diff /dev/null -

# `go vet` would first analyse all of gVisor, for half a minute. Its tool takes one package, described in a file.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# imports TEMPLATE prints a JSON object's members, one for each package that is imported.
imports() { go list -deps -export -f "\"{{.ImportPath}}\": \"$1\"" ./sentry | paste -sd ,; }
cat >"$work/vet.cfg" <<END
{
	"Compiler": "gc", "ImportPath": "main", "VetxOutput": "$work/facts",
	"GoFiles": [$(printf '"%s"\n' sentry/*.go | paste -sd ,)],
	"ImportMap": {$(imports '{{.ImportPath}}')},
	"PackageFile": {$(imports '{{.Export}}')}
}
END
go tool vet "$work/vet.cfg"
