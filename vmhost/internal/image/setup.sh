# Runs as root inside the new tree, once its packages are installed. What it
# leaves in /handoff goes to the builder, and is not part of the root disk.
set -eu
umask 022

# Kernel modules: an index of all for the builder, and KVM's for nested guests.
kernel=/handoff/kernel
if [ -d $kernel/usr/lib/modules ]; then
	mv $kernel/usr/lib $kernel/lib
fi
release=$(ls $kernel/lib/modules)
modules=$kernel/lib/modules/$release
installed=/usr/lib/modules/$release
depmod --basedir $kernel "$release"
for module in $(grep -E '/kvm-(amd|intel)\.ko[.a-z]*:' "$modules/modules.dep" | tr -d :); do
	mkdir -p "$installed/${module%/*}"
	/usr/lib/apt/apt-helper cat-file "$modules/$module" >"$installed/${module%.ko*}.ko"
done
cp "$modules"/modules.builtin "$modules"/modules.builtin.modinfo "$modules"/modules.order "$installed"
depmod "$release"
modprobe --set-version "$release" --show-depends --all kvm_amd kvm_intel >/dev/null
cp -L "$kernel/boot/vmlinuz-$release" /handoff/vmlinuz
mv "$modules" /handoff/modules
rm -r $kernel

echo "$release" >/handoff/release
(. /etc/os-release && echo "$VERSION_CODENAME") >/handoff/suite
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
END
echo '# Read by interactive shells, after /etc/bash.bashrc.' >/etc/skel/.bashrc
rm -f /etc/skel/.bash_logout
echo LANG=C.UTF-8 >/etc/default/locale

groupadd --gid 1000 user
useradd --uid 1000 --gid 1000 --shell /bin/bash --create-home user
install -d -o user -g user /workspace
cat >/etc/sudoers.d/user <<'END'
Defaults !fqdn
user ALL=(ALL:ALL) NOPASSWD: ALL
END
chmod 0440 /etc/sudoers.d/user
visudo --check --quiet

# Nothing of the build host stays.
rm -f /etc/apt/apt.conf.d/99host /etc/hostname /etc/resolv.conf /etc/machine-id
find /etc/apt -name '*.list' -exec sed -i 's,://[^/ ]*@,://,' {} +
echo berth >/etc/hostname
printf '127.0.0.1\tlocalhost berth\n::1\tlocalhost\n' >/etc/hosts
: >/etc/resolv.conf
