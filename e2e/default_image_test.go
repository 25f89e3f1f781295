package e2e

import (
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

func TestDefaultImageHasTheToolsThatAgentsExpect(t *testing.T) {
	o := startOutside(t, "BERTH_PACKAGES_MODE=allowed", "BERTH_PACKAGES_REGISTRIES=pypi",
		"BERTH_PACKAGES_PYPI_URL="+packageMirror(t)+"/simple")
	b := o.NewBox(t, protocol.CreateRequest{Env: o.env(), Secrets: secretsByName{
		"API": {Value: "token-c81e72", Host: "api.berth.test:" + o.secure},
	}})
	for _, c := range []struct{ tool, command, want string }{
		{"python", `python -c 'import sys; print(sys.version_info.major)'`, "3"},
		{"uv", `uv init -q app && cd app && uv add -q tool && uv run -q tool-pypi`, "2.0.0"},
		{"uvx", `uvx -q --from tool==1.0.0 tool-pypi`, "1.0.0"},
		// The range is the one in Vite's package.json.
		{"node", `node -p "require('/usr/local/lib/node_modules/npm/node_modules/semver')` +
			`.satisfies(process.version, '^20.19.0 || >=22.12.0')"`, "true"},
		{"g++", `printf '#include <cstdio>\nint main() { std::printf("%%d", *new int(42)); }' >a.cc &&
			g++ a.cc && ./a.out`, "42"},
		{"node-gyp", `mkdir addon && cd addon &&
			echo '{"targets": [{"target_name": "a", "sources": ["a.c"]}]}' >binding.gyp &&
			echo '#include <node_api.h>' >a.c &&
			echo 'NAPI_MODULE_INIT() { napi_create_int32(env, 42, &exports); return exports; }' >>a.c &&
			echo {} >package.json && npm install --no-audit &>log || cat log;
			node -p "require('./build/Release/a.node')"`, "42"},
		{"patch", `echo old >one && echo new >two && diff -u one two | patch -s one; cat one`, "new"},
		{"rg", `mkdir tree && echo needle >tree/file && rg 'ne+dle' tree`, "tree/file:needle"},
		{"jq", `echo '{"a": [42]}' | jq '.a[0]'`, "42"},
		{"unzip", `echo packed >inside && python -m zipfile -c a.zip inside && unzip -p a.zip inside`, "packed"},
		{"ssh", `ssh-keygen -q -t ed25519 -N '' -f key && ssh -TG -i key somewhere | grep '^user '`, "user user"},
		{"rsync", `mkdir from && echo copied >from/file && rsync -a from/ to && cat to/file`, "copied"},
	} {
		t.Run(c.tool, func(t *testing.T) { b.Want(t, c.command, c.want) })
	}
	t.Run("wget", func(t *testing.T) {
		b.Want(t, `wget -qO- --header "Authorization: token $API" https://api.berth.test:$SECURE/wget`,
			"api.berth.test token ************")
		o.wantRequests(t, "api.berth.test /wget token token-c81e72")
	})
	t.Run("nano in tmux", func(t *testing.T) {
		request := InTerminal("editor", "tmux new-session nano note")
		editor := StartOn(t, Connect(t, b.Client, b.ID), request, client.AttachOptions{})
		editor.Expect("GNU nano")
		editor.Send("héllo\x13\x18") // save, and leave
		editor.ToExit()
		b.Want(t, "cat note", "héllo")
	})
}
