#!/usr/bin/env bash
# Builds berth for one OS/ARCH, and packs it into dist/ with its licence and manual.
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
tar -C "$stage" -czf "dist/$name.tar.gz" "$name"
