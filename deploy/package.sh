#!/usr/bin/env bash
# Builds berth for one OS/ARCH, and packs it into dist/ with its licence and manual, and with gVisor where that runs.
set -euo pipefail
cd "$(dirname "$0")/.."
os=${1%/*} arch=${1#*/} version=${2:-unknown}
name=berth-$version-$os-$arch
program=berth
[[ $os != windows ]] || program=berth.exe

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/$name"
CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -trimpath -buildvcs=false -ldflags "-s -w -X main.version=$version" \
	-o "$stage/$name/$program" ./gateway/cmd/berth
cp -R LICENSE README.md docs configs "$stage/$name"
if [[ $1 == linux/amd64 ]]; then
	[[ -d bin/gvisor ]] || { echo "package: $1 has gVisor, which only such a host can build. Leave it out of PLATFORMS." >&2; exit 1; }
	cp -R bin/gvisor "$stage/$name"
fi
tar -C "$stage" -czf "dist/$name.tar.gz" "$name"
