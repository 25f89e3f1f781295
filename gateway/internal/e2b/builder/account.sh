# setting up a user
set -e
name=$1
has() { command -v "$1" >/dev/null 2>&1; }
lists() {
	[ -f "$1" ] || return 1
	while IFS=: read -r first _ number _; do
		[ "$first" != "$2" ] && [ "$number" != "$2" ] || return 0
	done <"$1"
	return 1
}

if ! lists /etc/passwd "$name"; then
	id=1000
	while lists /etc/passwd $id || lists /etc/group $id; do id=$((id + 1)); done
	group=$name
	! lists /etc/group "$name" || group=$name$id
	[ -s /etc/passwd ] || echo root:x:0:0::/root:/bin/bash >/etc/passwd
	echo "$group:x:$id:" >>/etc/group
	echo "$name:x:$id:$id::/home/$name:/bin/bash" >>/etc/passwd
	[ ! -f /etc/shadow ] || echo "$name:*:1::::::" >>/etc/shadow
	mkdir -p /home
	if [ -d /etc/skel ] && [ ! -e "/home/$name" ]; then cp -a /etc/skel "/home/$name"; fi
	mkdir -p "/home/$name"
	chown -R $id:$id "/home/$name"
fi
[ "$2" = sudo ] || exit 0

wanted=
[ -x /bin/bash ] || wanted=bash
has sudo || wanted="$wanted sudo"
install_wanted() {
	if has apt-get; then
		apt-get -q update && DEBIAN_FRONTEND=noninteractive apt-get -q -y --no-install-recommends install $wanted
	elif has apk; then
		apk add --no-cache $wanted
	elif has dnf; then
		dnf -y install $wanted
	else
		return 1
	fi
}
[ -z "$wanted" ] || install_wanted || echo "warning: the image lacks $wanted, which could not be installed" >&2
if [ ! -x /bin/bash ]; then
	echo "steps and commands need /bin/bash; use an image that has it" >&2
	exit 1
fi
[ ! -e "/etc/sudoers.d/$name" ] || exit 0
mkdir -p /etc/sudoers.d
printf 'Defaults !fqdn\n%s ALL=(ALL:ALL) NOPASSWD: ALL\n' "$name" >"/etc/sudoers.d/$name"
chmod 0440 "/etc/sudoers.d/$name"
