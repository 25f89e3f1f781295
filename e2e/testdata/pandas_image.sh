# Writes to the path $1 a small Debian with pandas, as an image in the form of docker save.
set -eu
mkdir -p "${1%/*}"
draft=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$draft"' EXIT
cd "$draft"
apt-config dump Acquire | grep -iE '::(proxy|check-)' >apt.conf || true
mmdebstrap --variant=essential --architectures=amd64 --include=python3-pandas \
	--aptopt="$draft/apt.conf" --customize-hook='rm -f "$1/etc/apt/apt.conf.d/99mmdebstrap"' \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--customize-hook='rm -r "$1/usr/lib/python3/dist-packages/pandas/tests"' \
	bookworm layer.tar
digest=$(sha256sum layer.tar | cut -d ' ' -f 1)
echo '{"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": ["sha256:'"$digest"'"]}}' >config.json
echo '[{"Config": "config.json", "Layers": ["layer.tar"]}]' >manifest.json
tar -cf image.tar manifest.json config.json layer.tar
mv image.tar "$1"
