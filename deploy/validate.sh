#!/usr/bin/env bash
# Checks the files in deploy/ and docker-compose.yml, each with its own tool. It starts nothing, and
# needs no Docker engine and no cluster. A missing tool skips its check, or fails it when CI is set.
set -uo pipefail

cd "$(dirname "$0")/.." || exit
PATH=$PWD/.tools/bin:$PATH:/usr/sbin:/sbin
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
status=0

have() { command -v "$1" >/dev/null; }

if ! have docker-compose && docker compose version &>/dev/null; then
	docker-compose() { docker compose "$@"; }
fi

check_compose() {
	docker-compose -f docker-compose.yml config --quiet
	FIRECRACKER=/firecracker JAILER=/jailer docker-compose -f docker-compose.yml -f deploy/compose/firecracker.yml config --quiet
}

check_systemd() {
	# It wants the program to exist, and only warns of a key that it does not know.
	for unit in deploy/systemd/*.service; do
		sed 's|/usr/local/bin/berth|/bin/true|' "$unit" >"$scratch/${unit##*/}"
	done
	systemd-analyze verify "$scratch"/*.service 2>&1 | tee "$scratch/warnings"
	! grep -q berth- "$scratch/warnings"
}

check_kubernetes() {
	for folder in deploy/kubernetes/*/; do
		kubectl kustomize "$folder" >"$scratch/$(basename "$folder").k8s.yaml"
	done
}

# This one takes what check_kubernetes wrote.
check_schemas() { kubernetes-validate --strict "$scratch"/*.k8s.yaml; }

# localize FILE copies a proxy's file into scratch, where it finds a certificate and can write its logs.
localize() {
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=example -keyout "$scratch/key.pem" -out "$scratch/chain.pem"
	sed -E "s#/etc/berth/tls|/var/log/nginx#$scratch#g; s#listen 443#listen unix:$scratch/socket#" "deploy/proxies/$1" >"$scratch/$1"
}

check_nginx() {
	localize nginx.conf
	{
		echo "pid $scratch/pid; events {} http { access_log off; include $scratch/nginx.conf;"
		for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $scratch/$kind;"; done
		echo "}"
	} >"$scratch/main.conf"
	nginx -t -e stderr -c "$scratch/main.conf"
}

check_caddy() {
	localize Caddyfile
	XDG_DATA_HOME=$scratch XDG_CONFIG_HOME=$scratch caddy validate --config "$scratch/Caddyfile"
}

# check NAME TOOL runs check_NAME up to its first failure, and shows its output only then.
check() {
	if ! have "$2"; then
		echo "$1: not checked, since $2 is missing"
		[[ -z ${CI:-} ]] || status=1
		return
	fi
	(
		set -e
		"check_$1"
	) &>"$scratch/output"
	local failed=$?
	if ((failed)); then
		echo "$1: FAILED"
		cat "$scratch/output"
		status=1
	else
		echo "$1: ok"
	fi
}

check compose docker-compose
check systemd systemd-analyze
check kubernetes kubectl
check schemas kubernetes-validate
check nginx nginx
check caddy caddy
exit "$status"
