#!/bin/sh
# Makes .tools/python at the top of the checkout: a virtual environment with the pinned
# tools, in which `import berth` finds src/. It does nothing when that is current.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
venv=$(cd "$here/../.." && pwd)/.tools/python
python=${PYTHON:-python3}
wanted=$(echo "$here" && "$python" --version && cksum "$here/requirements-dev.txt" "$here/setup-dev.sh")

if [ -x "$venv/bin/python" ] && [ "$(cat "$venv/stamp" 2>/dev/null)" = "$wanted" ]; then
	exit 0
fi

"$python" -m venv --clear "$venv"
"$venv/bin/python" -m pip install --quiet --no-compile --disable-pip-version-check -r "$here/requirements-dev.txt"
site=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
printf '%s\n' "$here/src" >"$site/berth.pth"
printf '%s\n' "$wanted" >"$venv/stamp"
