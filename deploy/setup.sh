#!/usr/bin/env bash
# Installs what building, running, linting or testing needs and this machine
# lacks: system packages with apt, other tools into .tools. It prints nothing
# when nothing is missing.
set -euo pipefail

readonly node_major=18 seaweedfs_version=4.18 linter_version=2.12.2 ttyd_version=1.7.7
# The official build for x86-64 Linux, for a system whose own Node.js is too old.
readonly node_version=22.20.0 node_sha256=eeaccb0378b79406f2208e8b37a62479c70595e20be6b659125eb77dd1ab2a29

cd "$(dirname "$0")/.."
readonly tools=$PWD/.tools
readonly log=$tools/setup.log
# An ordinary user's PATH lacks the sbin folders on Debian.
PATH=$tools/bin:$PATH:/usr/sbin:/sbin

packages=()
apt_updated=''
update_failure=''
node_wanted=''

say() { printf 'setup: %s\n' "$*" >&2; }

die() {
	say "$@"
	exit 1
}

have() { command -v "$1" >/dev/null; }

# at_least VERSION MINIMUM
at_least() { printf '%s\n' "$2" "$1" | sort -C -V; }

# want PROGRAM PACKAGE
want() { have "$1" || packages+=("$2"); }

# do_without WHAT REMEDY lets the tests that need WHAT skip, except in CI.
do_without() {
	[[ -z ${CI:-} ]] || die "$1 is missing, and no test may skip in CI. $2"
	say "$1 is missing, so the tests that need it will skip. $2"
}

# link_tool NAME TARGET puts a program where the tests look for it.
link_tool() {
	mkdir -p "$tools/bin"
	ln -sfn "$2" "$tools/bin/$1"
	hash -r
}

check_go() {
	local needed found
	needed=$(awk '$1 == "go" { sub(/\.0$/, "", $2); print $2 }' go.mod)
	have go || die "Go is not installed. Berth needs Go $needed or later."
	found=$(go env GOVERSION) || die "Berth needs Go $needed or later, and this Go could not switch to it."
	at_least "${found#*go}" "$needed" || die "Berth needs Go $needed or later, and this is $found."
}

# want_node takes the system's Node.js if that is new enough, and otherwise the official one.
want_node() {
	local version
	if have node; then
		version=$(node --version)
	else
		update_apt "${packages[@]}" nodejs npm
		version=$(LC_ALL=C apt-cache policy nodejs | awk '$1 == "Candidate:" && $2 != "(none)" { sub(/.*:/, "", $2); print $2 }')
	fi
	if [[ -z $version ]] || at_least "${version#v}" "$node_major"; then
		want node nodejs
		want npm npm
		return
	fi
	[[ $(uname -sm) == 'Linux x86_64' ]] ||
		die "Berth's page needs Node.js $node_major or later, and this system has $version. Put a newer node and npm on PATH, then try again."
	want curl curl
	node_wanted=yes
}

want_python() {
	python3 -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
}

# want_c_compiler is for gVisor's three C programs, which use no C library.
want_c_compiler() {
	[[ $(uname -sm) == 'Linux x86_64' ]] || return 0
	want gcc gcc
	gcc -E -include asm/unistd.h - </dev/null &>/dev/null || packages+=(linux-libc-dev)
}

want_machines() {
	[[ $(uname -s) == Linux ]] || die "Berth's machines run on Linux only. \`make build\` gives this system the client."
	want qemu-system-x86_64 qemu-system-x86
	want mmdebstrap mmdebstrap
	want mke2fs e2fsprogs
	want mount mount
	((EUID == 0)) || want newuidmap uidmap
}

# want_cargo needs one that reads the sparse index. Debian 12 has that only as cargo-web.
want_cargo() {
	local version
	version=$(cargo --version 2>/dev/null) || true
	! at_least "${version#cargo }" 1.70 || return 0
	if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then
		packages+=(cargo-web)
	else
		packages+=(cargo)
	fi
}

want_test_programs() {
	want_cargo
	[[ -e /usr/include/stdlib.h ]] || packages+=(libc6-dev)
	want curl curl
	want bzip2 bzip2
	want xz xz-utils
	want zstd zstd
	want lz4 lz4
	want ssh openssh-client
	want rsync rsync
	# The package redis-server is only a system service, and a link to this program.
	have redis-server || want redis-check-rdb redis-tools
	if ! have chromium && grep -Eqs '^ID(_LIKE)?=.*ubuntu' /etc/os-release; then
		do_without Chromium "On Ubuntu it is a snap: run \`sudo snap install chromium\`."
	else
		want chromium chromium
	fi
}

# run_apt ARGUMENT... adds its output to the log. If it fails, it prints the line that says why.
run_apt() {
	local output apt=(env DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8 apt-get -q -o DPkg::Lock::Timeout=120)
	((EUID == 0)) || apt=(sudo "${apt[@]}")
	output=$("${apt[@]}" "$@" 2>&1 | tee -a "$log") && return
	{ grep -m 1 -E '^(E: |dpkg[a-z-]*: (unrecoverable fatal )?error)' <<<"$output" || tail -n 1 <<<"$output"; } | cut -c 1-300
	return 1
}

# get_root PACKAGE... ends set-up unless it can install them. sudo remembers the password for a while.
get_root() {
	have apt-get || die "there is no apt here. Install what Debian calls $*, then try again."
	((EUID != 0)) || return 0
	have sudo || die "there is no sudo here. As root, run: apt-get install --no-install-recommends $*"
	sudo --prompt "setup: to install $*, sudo needs the password of %p: " env true ||
		die "sudo refused. As root, run: apt-get install --no-install-recommends $*"
}

# update_apt PACKAGE... fetches the package lists, once. A source that fails may not be one that matters.
update_apt() {
	[[ -z $apt_updated ]] || return 0
	get_root "$@"
	mkdir -p "$tools"
	: >"$log"
	say "updating apt's lists, to install: $*"
	update_failure=$(run_apt -o APT::Update::Error-Mode=any update) || true
	apt_updated=yes
}

install_with_apt() {
	local failure
	update_apt "$@"
	say "installing with apt, which writes to $log: $*"
	failure=$(run_apt install -y --no-install-recommends "$@") ||
		die "apt failed: $failure${update_failure:+, after: $update_failure} (the log is $log)"
}

install_node() {
	local name=node-v$node_version-linux-x64 failure program
	local url=${NODEJS_ORG_MIRROR:-https://nodejs.org/dist}/v$node_version/$name.tar.gz archive=$tools/$name.tar.gz
	say "installing Node.js $node_version into .tools, as this system's is older than $node_major"
	mkdir -p "$tools"
	if ! failure=$(curl -fsSL --connect-timeout 30 --max-time 900 --max-filesize 200M -o "$archive" "$url" 2>&1); then
		rm -f "$archive"
		die "cannot download $url: ${failure%%$'\n'*}. Put Node.js $node_major or later on PATH, or name a mirror in NODEJS_ORG_MIRROR."
	fi
	if [[ $(sha256sum <"$archive") != "$node_sha256  -" ]]; then
		rm "$archive"
		die "$url is not the official release: its SHA-256 is not $node_sha256"
	fi
	tar -xzf "$archive" -C "$tools" --no-same-owner
	rm "$archive"
	for program in npm npx node; do
		link_tool $program "../$name/bin/$program"
	done
}

# install_packages installs what has been wanted, and Node.js.
install_packages() {
	want_c_compiler
	want_node
	((${#packages[@]} == 0)) || install_with_apt "${packages[@]}"
	[[ -z $node_wanted ]] || install_node
}

# from_conda_forge PACKAGE VERSION PROGRAM fails if there is no client, or if the client fails.
from_conda_forge() {
	local client
	for client in micromamba mamba conda; do
		have "$client" || continue
		say "installing $1 $2 into .tools with $client"
		rm -rf "${tools:?}/$1-$2"
		"$client" create -q -y -p "$tools/$1-$2" -c conda-forge "$1=$2" || return
		link_tool "$3" "../$1-$2/bin/$3"
		return
	done
	return 1
}

install_linter() {
	# conda-forge's build does not know its own version, so its folder tells.
	local folder=golangci-lint-$linter_version
	[[ ! $tools/bin/golangci-lint -ef $tools/$folder/bin/golangci-lint ]] || return 0
	[[ $(golangci-lint version --short 2>/dev/null) != "$linter_version" ]] || return 0
	from_conda_forge golangci-lint "$linter_version" golangci-lint && return
	say "installing golangci-lint $linter_version into .tools with go install"
	GOBIN=$tools/$folder/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$linter_version"
	link_tool golangci-lint "../$folder/bin/golangci-lint"
}

install_seaweedfs() {
	have weed || from_conda_forge seaweedfs "$seaweedfs_version" weed ||
		do_without SeaweedFS "Put micromamba, mamba or conda on PATH, or weed $seaweedfs_version or later."
}

# install_venv NAME PINS makes .tools/NAME, a virtual environment with exactly the packages that the file lists.
install_venv() {
	local venv=$tools/$1 pins=$2
	if ! cmp -s "$pins" "$venv/pins" || [[ ! -x $venv/bin/python ]]; then
		say "installing $1 into .tools"
		python3 -m venv --clear "$venv"
		"$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check -r "$pins"
		cp "$pins" "$venv/pins"
	fi
}

install_python_clients() {
	install_venv poetry vmhost/internal/packages/testdata/poetry-requirements.txt
	link_tool poetry ../poetry/bin/poetry
	install_venv e2b e2e/testdata/e2b/sdk-requirements.txt
	install_venv openai-agents e2e/testdata/e2b/agents-requirements.txt
}

install_ttyd() {
	have ttyd || from_conda_forge ttyd "$ttyd_version" ttyd ||
		do_without ttyd "Put micromamba, mamba or conda on PATH, or ttyd $ttyd_version or later."
}

readonly steps='first|build|run|lint|test|bench|dist|fresh|upgrade'
[[ $# == 1 && $1 =~ ^($steps)$ ]] || die "usage: deploy/setup.sh $steps"
check_go
case $1 in
first)
	want_machines
	want_c_compiler
	want node nodejs
	want npm npm
	((${#packages[@]} == 0)) || get_root "${packages[@]}"
	;;
build)
	install_packages
	;;
run)
	want_machines
	install_packages
	;;
fresh)
	have mmdebstrap || install_with_apt mmdebstrap
	;;
upgrade)
	have jq || install_with_apt jq
	;;
bench)
	install_ttyd
	;;
lint | dist)
	want_python
	install_packages
	protocol/python/setup-dev.sh
	[[ $1 == dist ]] || install_linter
	;;
test)
	want_machines
	want_test_programs
	want_python
	{
		install_linter
		install_seaweedfs
	} </dev/null &
	installing=$!
	trap wait EXIT
	install_packages
	protocol/python/setup-dev.sh
	install_python_clients
	wait "$installing"
	have redis-server || link_tool redis-server "$(command -v redis-check-rdb)"
	;;
esac
