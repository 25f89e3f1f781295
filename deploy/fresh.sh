#!/usr/bin/env bash
# Bootstraps new systems that have only Go, make and git, clones HEAD into each,
# and runs fresh-readme.sh there. Every mount and process is in a namespace that
# ends with its run. The network is the host's, for the sake of its mirrors.
set -euo pipefail

declare -rA suites=([debian-12]=bookworm [debian-13]=trixie [ubuntu-22.04]=jammy [ubuntu-24.04]=noble)
declare -rA accounts=([root]=root [sudo]=tester)
readonly run_limit=45m

cd "$(dirname "$0")/.."
readonly logs=$PWD/e2e/artifacts/fresh
PATH=$PATH:/usr/sbin:/sbin

die() {
	printf 'fresh: %s\n' "$*" >&2
	exit 1
}

# host_mirror LABEL prints where this host gets the archive with that label, if it does.
host_mirror() {
	# shellcheck disable=SC2016 # apt expands it
	apt-get indextargets --format '$(REPO_URI)' "Label: $1" | sed -n 1p
}

# sources SYSTEM prints lines of a sources.list. With none, mmdebstrap takes the public archive.
sources() {
	local suite=${suites[$1]} label=Debian components=main mirror
	if [[ $1 == ubuntu-* ]]; then
		label=Ubuntu components='main universe'
	fi
	mirror=$(host_mirror $label)
	[[ -n $mirror ]] || return 0
	echo "deb $mirror $suite $components"
	echo "deb $mirror $suite-updates $components"
	mirror=$(host_mirror $label-Security)
	[[ -z $mirror ]] || echo "deb $mirror $suite-security $components"
}

# host_settings FOLDER copies there what it takes to reach this host's mirrors.
host_settings() {
	local path
	mkdir -p "$1/etc/apt/apt.conf.d"
	apt-config dump | grep -iE '^Acquire::(https?::|Check-|Retries)' >"$1/etc/apt/apt.conf.d/90host" || true
	for path in /etc/hosts /etc/pip.conf /etc/apt/{auth.conf,auth.conf.d,mirrors} /usr/local/share/ca-certificates; do
		[[ ! -e $path ]] || cp -RL --parents "$path" "$1"
	done
}

# bootstrap SYSTEM FOLDER
bootstrap() {
	local lines options=()
	mapfile -t lines < <(sources "$1")
	[[ $1 != ubuntu-* ]] || options=('--components=main,universe')
	mkdir "$2"
	host_settings "$2"
	unshare --mount --pid --fork --kill-child --mount-proc \
		mmdebstrap --mode=root --variant=minbase --skip=check/empty --include=ca-certificates,git,make,passwd \
		--dpkgopt=force-unsafe-io "${options[@]}" "${suites[$1]}" "$2" "${lines[@]}"
}

# add_sudo_user runs inside the new system. Like a new installation, that is left with no package lists.
add_sudo_user() {
	apt-get -q update
	DEBIAN_FRONTEND=noninteractive apt-get -q install -y --no-install-recommends sudo
	find /var/lib/apt/lists -type f -delete
	useradd --create-home --shell /bin/bash "${accounts[sudo]}"
	cat >/etc/sudoers.d/fresh <<-END
		Defaults env_keep += "http_proxy https_proxy no_proxy"
		${accounts[sudo]} ALL=(ALL:ALL) NOPASSWD: ALL
	END
}

# mount_system ROOT leaves out /dev/kvm and the cgroups, which would be the host's own.
mount_system() {
	local device
	mount --bind "$1" "$1"
	mount -t proc proc "$1/proc"
	mount -t sysfs -o ro sysfs "$1/sys"
	mount -t tmpfs -o mode=755 tmpfs "$1/dev"
	for device in full null random tty urandom zero; do
		cp -a "/dev/$device" "$1/dev"
	done
	cp -a /dev/null "$1/dev/console"
	mkdir -m 1777 "$1"/dev/{pts,shm}
	mount -t devpts -o newinstance,ptmxmode=666 devpts "$1/dev/pts"
	ln -s pts/ptmx "$1/dev/ptmx"
	ln -s /proc/self/fd "$1/dev/fd"
	ln -s fd/0 "$1/dev/stdin"
	ln -s fd/1 "$1/dev/stdout"
	ln -s fd/2 "$1/dev/stderr"
}

# lend_go ROOT gives the system this host's Go, and its downloaded modules and build cache, none of which it can change.
lend_go() {
	local downloads cache
	downloads=$(go env GOMODCACHE)/cache/download
	cache=$(go env GOCACHE)
	mkdir -p "$downloads" "$cache" "$1"/usr/local/go "$1"/var/cache/go/{modules,build} "$1"/../{upper,work}
	mount --bind -o ro "$(go env GOROOT)" "$1/usr/local/go"
	mount --bind -o ro "$downloads" "$1/var/cache/go/modules"
	mount -t overlay -o "lowerdir=$cache,upperdir=$1/../upper,workdir=$1/../work" overlay "$1/var/cache/go/build"
}

# user_environment prints all that the user's commands get from this host, one variable a line.
user_environment() {
	echo PATH=/usr/local/go/bin:/usr/local/bin:/usr/bin:/bin
	echo BERTH_LISTEN=127.0.0.1:0 # the usual port may be in use on this host
	echo GOCACHE=/var/cache/go/build
	echo "GOPROXY=file:///var/cache/go/modules,$(go env GOPROXY)"
	echo "GOFLAGS=$(go env GOFLAGS)"
	echo NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt
	if command -v npm >/dev/null; then
		echo "npm_config_registry=$(npm config get registry)"
	fi
	env | grep -iE '^((https?|no)_proxy|NODEJS_ORG_MIRROR|PIP_INDEX_URL)=' || true
}

# enter ROOT USER is the first process of its namespaces.
enter() {
	local account=${accounts[$2]} environment home
	mapfile -t environment < <(user_environment)
	mount_system "$1"
	lend_go "$1"
	# Under chroot, the kernel would refuse an ordinary user's namespaces.
	cd "$1"
	pivot_root . mnt
	hash -r
	umount --lazy /mnt
	unset TMPDIR
	export LC_ALL=C.UTF-8
	hostname localhost
	[[ $2 == root ]] || add_sudo_user
	home=$(getent passwd "$account" | cut -d : -f 6)
	mv /srv/berth "$home"
	chown -R "$account:" "$home/berth"
	find /var/cache/go/build -maxdepth 1 -exec chown "$account:" {} +
	cd "$home/berth"
	setpriv --reuid "$account" --regid "$account" --init-groups \
		env -i "HOME=$home" "USER=$account" "${environment[@]}" deploy/fresh-readme.sh
}

# first_run BOOTSTRAPPED USER
first_run() {
	local root=$work/run/root
	rm -rf --one-file-system "$work/run"
	mkdir "$work/run"
	cp -a "$1" "$root"
	git clone --quiet --no-local . "$root/srv/berth"
	timeout --foreground --verbose --signal=KILL $run_limit \
		unshare --mount --pid --uts --ipc --fork --kill-child deploy/fresh.sh --enter "$root" "$2" && return
	tail -v -n 100 "$root"/{root,home/*}/{berth/.tools/setup.log,.cache/berth/images/build.log} 2>/dev/null || true
	return 1
}

# step NAME COMMAND... keeps the command's output in a log, and reports how it went.
step() {
	local log=$logs/${1// /-}.log began=$SECONDS status cause
	echo "=== $1"
	set +e # a subshell that is tested would run without -e
	(
		set -e
		"${@:2}"
	) </dev/null >"$log" 2>&1
	status=$?
	set -e
	if ((status == 0)); then
		echo "ok  $1, in $((SECONDS - began)) s"
		return
	fi
	cause=$(grep -m 1 -E '^(readme|E|timeout): ' "$log" || tail -n 1 "$log")
	die "$1 failed: $cause (the log is $log)"
}

if [[ ${1:-} == --enter ]]; then
	enter "$2" "$3"
	exit
fi

read -ra systems <<<"${1:-}"
read -ra users <<<"${2:-}"
((${#systems[@]} > 0 && ${#users[@]} > 0)) || die "name at least one of SYSTEMS and one of USERS"
for system in "${systems[@]}"; do
	[[ -n ${suites[$system]:-} ]] || die "SYSTEMS has $system, which is none of: ${!suites[*]}"
done
for user in "${users[@]}"; do
	[[ -n ${accounts[$user]:-} ]] || die "USERS has $user, which is none of: ${!accounts[*]}"
done
((EUID == 0)) || die "making a system needs root. Run: sudo env \"PATH=\$PATH\" make test-fresh"

umask 022
mkdir -p "$logs"
work=$(mktemp -d /var/tmp/berth-fresh-XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 711 "$work" # apt downloads as a user of its own
for system in "${systems[@]}"; do
	step "$system bootstrap" bootstrap "$system" "$work/$system"
	for user in "${users[@]}"; do
		step "$system $user" first_run "$work/$system" "$user"
	done
	rm -rf --one-file-system "${work:?}/$system"
done
