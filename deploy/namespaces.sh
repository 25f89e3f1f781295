#!/usr/bin/env bash
# Usage: deploy/namespaces.sh PROGRAM...
# Lets these programs make the user namespaces that gVisor runs in, on a system that restricts them. Where AppArmor
# does, each program gets a profile, which changes nothing else. A switch for the whole system is somebody's
# decision, so that is only named. It prints nothing when nothing is in the way, and never fails for what is.
set -euo pipefail

readonly settings=/proc/sys profiles=/etc/apparmor.d
PATH=$PATH:/usr/sbin:/sbin

say() { printf 'setup: %s\n' "$*" >&2; }

# is_set SETTING VALUE
is_set() { [[ -r $settings/${1//.//} && $(<"$settings/${1//.//}") == "$2" ]]; }

as_root() {
	if ((EUID == 0)); then
		"$@"
	else
		sudo "$@"
	fi
}

# allow PROGRAM gives it the profile that `berth doctor` would suggest. What the program starts inherits it.
allow() {
	local program name profile
	program=$(realpath --canonicalize-missing "$1")
	# To AppArmor, other characters would make it a pattern.
	if [[ ! $program =~ ^[[:alnum:]/._\ +-]+$ ]]; then
		say "gVisor may not start: it needs an AppArmor profile, and the path $program has characters that one cannot."
		return
	fi
	name=$(tr '/ ' ._ <<<"${program#/}")
	[[ ! -e $profiles/$name ]] || return 0
	profile="abi <abi/4.0>, profile $name \"$program\" flags=(unconfined) { userns, }"
	say "installing $profiles/$name, which lets $program make the user namespaces that gVisor needs"
	# Loaded first, so that a file means a profile that works.
	as_root apparmor_parser --replace <<<"$profile" && as_root tee "$profiles/$name" <<<"$profile" >/dev/null && return
	say "gVisor may not start, since that failed. \`berth doctor\` tells."
}

if is_set user.max_user_namespaces 0; then
	say "gVisor needs user namespaces, which are switched off. Run: sudo sysctl -w user.max_user_namespaces=15000"
fi
if ((EUID != 0)) && is_set kernel.unprivileged_userns_clone 0; then
	say "gVisor needs user namespaces, which only root may make. Run: sudo sysctl -w kernel.unprivileged_userns_clone=1"
fi
if is_set kernel.apparmor_restrict_unprivileged_userns 1; then
	for program; do
		allow "$program"
	done
fi
