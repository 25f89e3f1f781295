# shellcheck shell=bash
# How Go is run in this folder, whatever the caller has set. The toolchain is exactly the one that go.mod names,
# so that every host compiles the same programs. Go downloads it as it does a module.
GOTOOLCHAIN=go$(awk '$1 == "go" { print $2 }' go.mod)
export GOTOOLCHAIN GOOS=linux GOARCH=amd64 GOAMD64=v1 CGO_ENABLED=0 GOWORK=off GOGC=400
export GOFLAGS='-buildvcs=false -trimpath -gcflags=all=-dwarf=false'
unset GOROOT
