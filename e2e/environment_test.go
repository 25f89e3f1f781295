package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

const ownDockerfile = `FROM default
ENV GREETING=hello
COPY --chmod=755 serve /usr/local/bin/
RUN echo built > /etc/built
`

// ownServer answers every request with a line for each time that it has started.
const ownServer = `#!/bin/sh
mkdir -p www && echo "$GREETING" >> www/index.html
exec python3 -m http.server -b 127.0.0.1 -d www 8000
`

func TestBringYourOwnEnvironment(t *testing.T) {
	OnBothRuntimes(t, func(t *testing.T) {
		const apiKey = "api-key-9e17"
		o, folder := startOutside(t), t.TempDir()
		files := map[string]string{
			"Dockerfile": ownDockerfile, "serve": ownServer, "git-token": privateRepositoryToken, "api-key": apiKey,
			".dockerignore": "git-token\napi-key\n",
		}
		for name, content := range files {
			Must(t, os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600))
		}

		o.CLI(t, "template", "build", "own", folder)
		b := Box{Site: o.Site, ID: o.CLI(t, "create", "--template", "own", "--idle-timeout", "0",
			"--env", "SECURE="+o.secure,
			"--secret", "GIT_TOKEN,username=git,host=git.berth.test:"+o.secure+",from="+folder+"/git-token",
			"--secret", "API_KEY,host=api.berth.test:"+o.secure+",from="+folder+"/api-key")}
		defer o.CLI(t, "rm", b.ID)
		b.Want(t, "mkdir out; cp /etc/built out", "")

		b.Want(t, "git clone -q https://git.berth.test:$SECURE/private.git", "")
		b.Want(t, "git -C private log --format=%s >out/log", "")
		b.Want(t, `curl -sS -H "x-api-key: $API_KEY" https://api.berth.test:$SECURE/keys >out/answer`, "")
		o.wantRequests(t, " ["+apiKey+"] [] []")

		o.CLI(t, "exec", b.ID, "--id", "web", "--restart", "always", "--", "serve")
		o.CLI(t, "ports", b.ID, "--wait", "8000", "--timeout", Patience.String())

		changeCaps(t, o.Up, b)
		o.CLI(t, "update", b.ID, "--vcpus", "1", "--memory", "640", "--disk", "20480", "--env", "GREETING=again",
			"--restart")
		wantSize(t, b, 1, 640, 20480)
		o.CLI(t, "ports", b.ID, "--wait", "8000", "--timeout", Patience.String())
		b.Want(t, "curl -sS localhost:8000 >out/page", "")
		b.Want(t, "head -c 6M /dev/urandom >out/data; sha256sum out/data >out/sum", "")

		// Until the gate opens, rsync is given only the start of what the session sends.
		computer := b.SSH(t)
		rsync := computer.Start(t, `mkfifo gate
			echo 'ssh "$@" | { dd bs=1k count=256 status=none; echo held >&2; cat gate; cat; }' > slow-ssh
			rsync -a --blocking-io -e 'sh slow-ssh' $HOST:out .`)
		Eventually(t, "rsync is under way", func() bool { return strings.Contains(rsync.Stderr.String(), "held") })
		b.Pause(t, b.ID)
		computer.Want(t, ": > gate", "")
		rsync.WantExit(t, 0)
		computer.Want(t, "sha256sum -c out/sum; cd out; cat built log page answer",
			"out/data: OK\nbuilt\nprivate\nhello\nagain\n ["+starsFor(apiKey)+"] [] []")
	})
}
