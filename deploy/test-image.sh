#!/usr/bin/env bash
# Builds deploy/Dockerfile from the tracked files, and runs a session in the result. It needs root, buildah,
# podman and mmdebstrap, but no daemon and no registry: the base images are stand-ins made from Debian's packages.
#
#   deploy/test-image.sh [FOLDER]
#
# A FOLDER keeps the stand-ins and the layers for the next run.
set -euo pipefail

say() { printf 'test-image: %s\n' "$*" >&2; }

die() {
	say "$@"
	exit 1
}

# stand_in IMAGE PACKAGES [MMDEBSTRAP_OPTION...] makes a minimal Debian 12, unless an earlier run has.
stand_in() {
	local image=docker.io/library/$1 packages=$2 container
	shift 2
	! buildah inspect --type image "$image" &>/dev/null || return 0
	say "making a stand-in for $image"
	mmdebstrap --quiet --variant=minbase --include="$packages" "$@" \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' bookworm "$work/root.tar"
	container=$(buildah from scratch)
	buildah add --quiet "$container" "$work/root.tar" /
	buildah config --env PATH=/usr/local/go/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
	buildah commit --quiet --rm "$container" "$image" >/dev/null
	rm "$work/root.tar"
}

make_stand_ins() {
	# The builders trust what this host trusts, which a proxy may need.
	local trust='--customize-hook=upload /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt'
	# shellcheck disable=SC2016 # mmdebstrap expands $1
	stand_in debian:bookworm-slim apt --customize-hook='mkdir -p "$1/usr/local/share/ca-certificates"' \
		--customize-hook='upload /etc/ssl/certs/ca-certificates.crt /usr/local/share/ca-certificates/host.crt'
	# shellcheck disable=SC2016
	stand_in node:22-bookworm-slim ca-certificates,nodejs,npm "$trust" \
		--customize-hook='echo cafile=/etc/ssl/certs/ca-certificates.crt >"$1/root/.npmrc"'
	# Go's settings keep it to the host's module proxy, and let it use what the host has compiled.
	printf '%s\n' "GOPROXY=$(go env GOPROXY | sed 's/[,|]direct$//')" "GOFLAGS=$(go env GOFLAGS)" \
		GOTOOLCHAIN=local GOMODCACHE=/mnt/modules GOCACHE=/mnt/compiled >"$work/go.env"
	# shellcheck disable=SC2016
	stand_in golang:1.26-bookworm ca-certificates,gcc,git,linux-libc-dev,make "$trust" \
		--customize-hook="cp -RL '$(go env GOROOT)' \"\$1/usr/local/go\"" \
		--customize-hook='mkdir -p "$1/root/.config/go"' --customize-hook="upload '$work/go.env' /root/.config/go/env"
}

build() {
	say "building deploy/Dockerfile"
	rm -rf "$work/clone"
	mkdir -p "$work/clone" "$(go env GOMODCACHE)" "$(go env GOCACHE)"
	git ls-files -z | tar --null --files-from - --create | tar --extract --directory "$work/clone"
	# Docker's steps may make device nodes, and buildah's by default may not. Neither's may mount.
	buildah build --pull-never --layers --cap-add CAP_MKNOD --tag berth --file "$work/clone/deploy/Dockerfile" \
		--volume "$(go env GOMODCACHE):/mnt/modules" --volume "$(go env GOCACHE):/mnt/compiled" "$work/clone"
}

# runc is what Docker and Kubernetes use. systemd could not see this stage's processes.
podman() { command podman --runtime runc --cgroup-manager cgroupfs --events-backend none --tmpdir "$work/podman" "$@"; }

inside() { podman exec berth "$@"; }

# vmhost_options prints the privileges of a vmhost in docker-compose.yml, as options.
vmhost_options() {
	printf '%s\n' --cap-drop=ALL --read-only --read-only-tmpfs=false --tmpfs=/tmp
	sed -En '/^x-vmhost:/,/^$/ { s/^    - /--security-opt=/p; s/^  mem_limit: /--memory=/p; s/^  pids_limit: /--pids-limit=/p }' docker-compose.yml
}

# serve runs the image's own command as its own user, with those privileges and only a loopback network.
serve() {
	local options session answer
	mapfile -t options < <(vmhost_options)
	say "starting the image with ${options[*]}"
	trap 'podman logs berth >&2; podman rm --force --volumes berth >/dev/null' EXIT
	# podman would raise these two limits, which not every root may.
	podman run --detach --pull never --name berth --network none --volume /var/lib/berth "${options[@]}" \
		--ulimit "nofile=$(ulimit -Hn)" --ulimit "nproc=$(ulimit -Hu | sed s/unlimited/-1/)" berth >/dev/null
	local deadline=$((SECONDS + 900))
	until inside curl -fs -o /dev/null --noproxy '*' http://127.0.0.1:7681/readyz 2>/dev/null; do
		inside true || die "the server has ended"
		((SECONDS < deadline)) || die "the server is not ready after 15 minutes"
		sleep 3
	done
	[[ $(inside curl -fsS --noproxy '*' http://127.0.0.1:7681/) == *'/assets/'* ]] || die "the image does not serve the console"
	inside grep -q 'Apache License' /usr/local/lib/berth/gvisor/LICENSE || die "the image lacks gVisor's licence"
	session=$(inside berth create)
	[[ $(inside berth exec "$session" -- sudo dmesg) == *'Starting gVisor'* ]] || die "the session's kernel is not gVisor"
	inside berth exec "$session" -- sh -c 'echo "print(6 * 7)" >answer.py'
	inside berth pause "$session" >/dev/null
	answer=$(inside berth exec "$session" -- python3 answer.py)
	[[ $answer == 42 ]] || die "after a pause, the session answered '$answer', not 42"
	say "after a pause, a gVisor session in the image answered $answer"
}

# A stage has mounts and processes of its own, so none outlives it.
stage() { unshare --mount --pid --fork --kill-child --mount-proc "$@"; }

self=$(realpath "$0")
if [[ ${1:-} == --stage ]]; then
	work=$3
	cd "$(dirname "$self")/.."
	export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$work/storage.conf
	buildah rm --all >/dev/null
	"$2"
	exit
fi

((EUID == 0)) || die "this needs root"
for program in buildah podman runc mmdebstrap git go; do
	type -P $program >/dev/null || die "$program is missing. It needs Go, and: apt-get install buildah podman runc mmdebstrap git"
done
if (($# > 0)); then
	work=$(realpath "$1")
	mkdir -p "$work"
else
	work=$(mktemp -d)
	trap 'rm -rf --one-file-system "$work"' EXIT
fi
# vfs works on any file system, but copies every layer.
driver=overlay
[[ $(stat --file-system --format %T "$work") != overlayfs ]] || driver=vfs
printf '[storage]\ndriver = "%s"\ngraphroot = "%s"\nrunroot = "%s"\n' $driver "$work/images" "$work/run" >"$work/storage.conf"

stage "$self" --stage make_stand_ins "$work"
stage "$self" --stage build "$work"
stage "$self" --stage serve "$work"
