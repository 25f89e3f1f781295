# Runs as root inside the new tree, once its packages are installed. What it
# leaves in /handoff goes to the builder, and is not part of the root disk.
set -eu
umask 022

# Kernel modules. The builder gets an index of all. A guest gets those that
# containers, networks, mounts and nested guests ask for, with what they need,
# and none for hardware. They stay packed: the kernel unpacks what it loads.
kernel=/handoff/kernel
mv $kernel/usr/lib $kernel/lib
release=$(ls $kernel/lib/modules)
modules=$kernel/lib/modules/$release
installed=/usr/lib/modules/$release
depmod --basedir $kernel "$release"
cat >/tmp/wanted <<'END'
^kernel/(crypto|lib|arch/x86/(crypto|kvm))/
^kernel/net/(8021q|bridge|core|ipv4|ipv6|key|netfilter|netlink|packet|sched|sctp|tls|unix|xfrm)/
^kernel/fs/(autofs|binfmt_misc|btrfs|configfs|erofs|exfat|fat|fuse|isofs|nls|overlayfs|squashfs|udf|xfs)[/.]
^kernel/drivers/net/(dummy|geneve|ifb|ipvlan|macvlan|macvtap|tun|veth|vrf|vxlan|wireguard)[/.]
^kernel/drivers/(block/(loop|nbd)|md/dm-(mod|crypt|snapshot|thin-pool))\.
END
mkdir -p "$installed"
grep -E -f /tmp/wanted "$modules/modules.dep" | tr -d : | tr ' ' '\n' | sort -u |
	(cd "$modules" && xargs cp --parents --target-directory "$installed")
rm /tmp/wanted
cp "$modules"/modules.builtin "$modules"/modules.builtin.modinfo "$modules"/modules.order "$installed"
depmod "$release"
modprobe --set-version "$release" --show-depends --all \
	binfmt_misc br_netfilter bridge fuse kvm_amd kvm_intel loop nf_tables nft_compat squashfs tun veth >/dev/null
tar --create --file /handoff/loadable.tar --directory /usr --sort name "lib/modules/$release"
cp -L "$kernel/boot/vmlinuz-$release" /handoff/vmlinuz
mv "$modules" /handoff/modules
rm -r $kernel

echo "$release" >/handoff/release
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
echo "$suite" >/handoff/suite
dpkg-query --show --showformat '${Package} ${Version}\n' >/handoff/packages

# Shells start no other program on the way to a prompt: under emulation each
# one costs tens of milliseconds. They keep the PATH that they are given.
cat >/etc/profile <<'END'
export LANG="${LANG:-C.UTF-8}"
for script in /etc/profile.d/*.sh; do
	if [ -r "$script" ]; then . "$script"; fi
done
unset script
if [ -n "${BASH-}" ] && [ -n "${PS1-}" ]; then . /etc/bash.bashrc; fi
END
cat >/etc/bash.bashrc <<'END'
[ -n "${PS1-}" ] || return 0

shopt -s checkwinsize histappend
HISTCONTROL=ignoreboth
HISTSIZE=10000

if [ "${TERM:-dumb}" = dumb ]; then
	PS1='\u@\h:\w\$ '
else
	PS1='\[\e[1;32m\]\u@\h\[\e[0m\]:\[\e[1;34m\]\w\[\e[0m\]\$ '
	alias ls='ls --color=auto' grep='grep --color=auto'
fi

command_not_found_handle() {
	echo "bash: $1: command not found" >&2
	case $1 in docker | dockerd | podman) /usr/local/lib/berth/explain-containers ;; esac
	return 127
}
END
echo '# Read by interactive shells, after /etc/bash.bashrc.' >/etc/skel/.bashrc
rm -f /etc/skel/.bash_logout
echo LANG=C.UTF-8 >/etc/default/locale

# uv and npm, from the files that the builder has downloaded and checked.
pip install --quiet --no-index --no-cache-dir --break-system-packages --root-user-action=ignore /tmp/uv-*.whl
mkdir -p /etc/uv
cat >/etc/uv/uv.toml <<'END'
[pip]
break-system-packages = true
END
npm=/usr/local/lib/node_modules/npm
mkdir -p $npm
tar --extract --file /tmp/npm-*.tgz --directory $npm --strip-components 1 --no-same-owner --no-same-permissions
ln -s $npm/bin/npm-cli.js /usr/local/bin/npm
ln -s $npm/bin/npx-cli.js /usr/local/bin/npx
printf 'globalconfig=/etc/npmrc\nprefix=/usr/local\n' >$npm/npmrc
# Native addons build with libnode-dev's headers, since nodejs.org may be out of
# reach. node-gyp still checks that they are those of the Node that runs it.
configure=$npm/node_modules/node-gyp/lib/configure.js
grep -q 'process\.config\.variables\.use_prefix_to_find_headers' $configure
sed -i 's/process\.config\.variables\.use_prefix_to_find_headers/process.config.variables.node_prefix/' $configure
rm /tmp/uv-*.whl /tmp/npm-*.tgz

# The Jupyter kernel for Python cells. Only cells look in its folder, and last,
# so it neither shows in pip's list nor stands in the way of a user's versions.
jupyter=/usr/local/lib/berth/jupyter
mkdir -p $jupyter
for wheel in /tmp/*.whl; do
	unzip -q "$wheel" -d $jupyter
	rm "$wheel"
done
chmod -R u=rwX,go=rX $jupyter
python3 -m compileall -q -j 0 -x '/(lexers|prompt_toolkit|wcwidth)/' $jupyter
PYTHONPATH=$jupyter python3 -c 'import ipykernel.kernelapp, jupyter_client.blocking, pygments.lexers.python'

# pip and npm install for the user, under ~/.local, whose bin is on the PATH.
cat >/etc/pip.conf <<'END'
[global]
break-system-packages = true
disable-pip-version-check = true
END
cat >/etc/skel/.npmrc <<'END'
prefix=${HOME}/.local
update-notifier=false
END
mkdir -p /etc/skel/.local/bin /etc/skel/.local/lib

# apt names the public archive, whichever mirror the image came from. The host
# answers for that name, and a refusal of its does not change with waiting.
rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*
mkdir -p /etc/apt/sources.list.d
cat >/etc/apt/sources.list.d/debian.sources <<END
Types: deb
URIs: http://deb.debian.org/debian
Suites: $suite $suite-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg

Types: deb
URIs: http://deb.debian.org/debian-security
Suites: $suite-security
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
END
cat >/etc/apt/apt.conf.d/50berth <<'END'
Acquire::EnableSrvRecords "false";
Acquire::Languages "none";
Acquire::PDiffs "false";
Acquire::Retries "0";
END
cat >/usr/local/bin/apt <<'END'
#!/bin/sh
# Makes a bare "apt install" work: it fetches the package lists if there are
# none, and asks no question if there is no terminal to answer it.
verb= answer=--yes engine=
for word; do
	case $word in
	install | reinstall | upgrade | dist-upgrade | full-upgrade | satisfy | update | remove | purge | search | show | list | download)
		verb=${verb:-$word} ;;
	--assume-no | --trivial-only) answer= ;;
	buildah | containerd | docker.io | docker-ce | podman | podman-docker) engine=yes ;;
	esac
done
has_lists() {
	set -- /var/lib/apt/lists/*_Packages*
	[ -e "$1" ]
}
case $verb in
'' | update | remove | purge | list) ;;
*)
	if [ -w /var/lib/apt/lists ] && ! has_lists; then
		echo 'Fetching the package lists first...' >&2
		/usr/bin/apt-get -qq update </dev/null >&2
	fi
	;;
esac
if [ "$verb" = install ] && [ ! -t 0 ]; then
	export DEBIAN_FRONTEND="${DEBIAN_FRONTEND:-noninteractive}"
	set -- $answer "$@"
fi
if [ "$verb" = install ] && [ -n "$engine" ]; then
	"/usr/bin/${0##*/}" "$@" || exit
	exec /usr/local/lib/berth/explain-containers
fi
exec "/usr/bin/${0##*/}" "$@"
END
chmod 0755 /usr/local/bin/apt
ln -s apt /usr/local/bin/apt-get

mkdir -p /usr/local/lib/berth
cat >/usr/local/lib/berth/explain-containers <<'END'
#!/bin/sh
case $(uname -r) in
*-gvisor)
	echo 'berth: containers do not run on gVisor; create the session with isolation: microvm (--isolation microvm)' >&2
	;;
esac
END
chmod 0755 /usr/local/lib/berth/explain-containers

groupadd --gid 1000 user
useradd --uid 1000 --gid 1000 --shell /bin/bash --create-home user
install -d -o user -g user /workspace
cat >/etc/sudoers.d/user <<'END'
Defaults !fqdn
Defaults env_keep += "PIP_* UV_* npm_config_* NPM_CONFIG_* DEBIAN_FRONTEND"
Defaults env_keep += "SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS"
user ALL=(ALL:ALL) NOPASSWD: ALL
END
chmod 0440 /etc/sudoers.d/user
visudo --check --quiet

# Nothing of the build host stays.
rm -f /etc/apt/apt.conf.d/99host /etc/hostname /etc/resolv.conf /etc/machine-id
echo berth >/etc/hostname
printf '127.0.0.1\tlocalhost berth\n::1\tlocalhost\n' >/etc/hosts
: >/etc/resolv.conf
