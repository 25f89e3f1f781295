package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

type secretsByName = map[string]protocol.Secret

func setSecret(t *testing.T, b Box, name string, secret *protocol.Secret) {
	t.Helper()
	Must(t, Failure(b.Client.UpdateSession(Bounded(t), b.ID,
		protocol.UpdateRequest{Secrets: map[string]*protocol.Secret{name: secret}})))
}

func starsFor(value string) string { return strings.Repeat("*", len(value)) }

// wantNowhere looks for the values in the API, the log and the bucket.
func (o *outside) wantNowhere(t *testing.T, b Box, values ...string) {
	t.Helper()
	places := map[string][]byte{"the log": []byte(o.Log.String())}
	for _, route := range []string{"", "/processes", "/audit"} {
		response := b.Open(t, http.MethodGet, route, nil)
		if places["GET "+route] = []byte(ReadWhole(t, response.Body, nil)); response.StatusCode != http.StatusOK {
			t.Errorf("GET %s: %s", route, response.Status)
		}
	}
	stored := 0
	Must(t, filepath.WalkDir(filepath.Join(o.Data, "bucket", "tenants"),
		func(path string, entry fs.DirEntry, _ error) error {
			if content, err := os.ReadFile(path); err == nil && strings.Contains(path, b.ID) {
				places[path] = content
				stored++
			}
			return nil
		}))
	if stored < 3 {
		t.Errorf("the bucket has only %d objects of the session", stored)
	}
	for place, content := range places {
		for _, value := range values {
			if bytes.Contains(content, []byte(value)) ||
				bytes.Contains(content, []byte(base64.RawStdEncoding.EncodeToString([]byte(value)))) {
				t.Errorf("%s has the secret %s", place, value)
			}
		}
	}
}

func (o *outside) testSecretsInTheGuest(t *testing.T) {
	const variable, file, once, slip = "variable-4f1c9a", "file-77be02", "once-d05e31", "Slip-Be71"
	b := o.NewBox(t, protocol.CreateRequest{
		Secrets: secretsByName{"VARIABLE": {Value: variable}, "KEY": {Value: file, File: true, Mode: "440"}},
	})

	// Capitals get past the mask, and so show what the guest has.
	t.Run("as a variable and as a file", func(t *testing.T) {
		b.Want(t,
			`key=$(< $KEY_FILE); echo ${VARIABLE^^} ${key^^} ${KEY-unset} $(stat -Lc %a $KEY_FILE) $(stat -fc %T `+
				`$KEY_FILE)`,
			strings.ToUpper(variable+" "+file)+" unset 440 tmpfs")
	})
	t.Run("for one command", func(t *testing.T) {
		b.Prints(t, Job{Command: "echo ${ONCE^^} $ONCE", Secrets: secretsByName{"ONCE": {Value: once}}},
			strings.ToUpper(once)+" "+starsFor(once))
		b.Want(t, "echo ${ONCE-unset}", "unset")
	})
	t.Run("in a named shell, which keeps none", func(t *testing.T) {
		b.Prints(t, Job{
			Shell: "kept", Command: "MINE=mine; echo ${ONCE^^}", Secrets: secretsByName{"ONCE": {Value: once}},
		}, strings.ToUpper(once))
		b.Prints(t, Job{Shell: "kept", Command: "echo $MINE ${ONCE-unset} ${VARIABLE^^}"},
			"mine unset "+strings.ToUpper(variable))
	})
	t.Run("masked when taken for a host name, whose refusal a terminal shows", func(t *testing.T) {
		terminal := b.Begin(t, Job{
			Command: ": < /dev/tcp/$SLIP/80", Secrets: secretsByName{
				"SLIP": {Value: slip},
			}, PTY: &protocol.Size{Cols: 200, Rows: 24},
		})
		b.AwaitOutput(t, terminal, "berth: "+starsFor(slip)+" is not in this session's allow-list")
	})
	t.Run("masked in pipes, however they are written", func(t *testing.T) {
		result := b.Result(t, Job{
			Command: `printf %s ${VARIABLE:0:5}; sleep 0.3; printf '%s %s' ${VARIABLE:5} ${VARIABLE:0:5}; ` +
				`cat $KEY_FILE >&2`,
		})
		if result.Stdout != starsFor(variable)+" "+variable[:5] || result.Stderr != starsFor(file) {
			t.Errorf("got %q and %q", result.Stdout, result.Stderr)
		}
	})
	t.Run("masked on a terminal, which is not kept waiting", func(t *testing.T) {
		terminal := b.Begin(t, Job{
			Command: `printf '%s %s' $VARIABLE ${VARIABLE:0:5}; read`, PTY: &protocol.Size{Cols: 80, Rows: 24},
		})
		b.AwaitOutput(t, terminal, starsFor(variable)+" "+variable[:5])
	})
	t.Run("withdrawn by a ttl", func(t *testing.T) {
		brief := func(info protocol.SecretInfo) bool { return info.Name == "BRIEF" }
		setSecret(t, b, "BRIEF", &protocol.Secret{Value: "brief-1b2c", File: true, TTL: protocol.Duration(time.Hour)})
		path := strings.TrimSpace(b.Result(t, Job{Command: "test -s $BRIEF_FILE && echo $BRIEF_FILE"}).Stdout)
		if infos := b.Session(t, b.ID).Secrets; path == "" || !slices.ContainsFunc(infos, brief) {
			t.Fatalf("before it expires, the path is %q and the secrets are %+v", path, infos)
		}
		setSecret(t, b, "BRIEF", &protocol.Secret{Value: "brief-1b2c", File: true, TTL: protocol.Duration(time.Second)})
		b.Want(t, "while test -e "+path+"; do sleep 0.2; done", "")
		// The file goes by the guest's clock, which may be ahead. The rest goes by the host's.
		Eventually(t, "the session no longer lists it", func() bool {
			return !slices.ContainsFunc(b.Session(t, b.ID).Secrets, brief)
		})
		b.Want(t, "echo ${BRIEF_FILE-unset}", "unset")
	})
	t.Run("stored, but never readable", func(t *testing.T) {
		b.Want(t, "echo "+variable, starsFor(variable))
		split := b.Begin(t, Job{
			Background: true,
			Command:    `printf 'held:%s' ${VARIABLE:0:5}; until test -e woken; do sleep 0.5; done; echo ${VARIABLE:5}`,
		})
		b.AwaitOutput(t, split, "held:")
		b.Pause(t, b.ID)
		o.wantNowhere(t, b, variable, file, once, strings.ToLower(slip))
		setSecret(t, b, "KEY", nil)
		b.Want(t, "> woken; echo ${VARIABLE^^} $VARIABLE ${KEY_FILE-unset}",
			strings.ToUpper(variable)+" "+starsFor(variable)+" unset")
		if got := b.Wait(t, split).Stdout; got != "held:"+starsFor(variable)+"\n" {
			t.Errorf("a value that a pause split came as %q", got)
		}
	})
}

func (o *outside) testBrokeredSecrets(t *testing.T) {
	const token, password, replaced = "token-c81e72", "password-5d41", "replaced-e4da3b"
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("me:"+password))
	// With no mask on its output, the guest shows whatever it gets hold of.
	b := o.NewBox(t, protocol.CreateRequest{Env: o.env(), MaskSecrets: new(false), Secrets: secretsByName{
		"API":      {Value: token, Host: "api.berth.test:" + o.secure},
		"GIT":      {Value: password, Host: "git.berth.test:" + o.secure, Username: "me"},
		"IMPOSTOR": {Value: token, Host: "impostor.test:" + o.secure},
		"SHOWN":    {Value: "shown-93aa"},
	}})
	answer := "api.berth.test Bearer " + starsFor(token)

	t.Run("the guest has only a placeholder", func(t *testing.T) {
		env := b.Result(t, Job{Command: "test -n \"$API\" && env"}).Stdout
		if !strings.Contains(env, "SHOWN=shown-93aa") || strings.Contains(env, token) ||
			strings.Contains(env, password) {
			t.Errorf("its environment is %q", env)
		}
	})
	t.Run("curl, Python and Node trust the broker", func(t *testing.T) {
		b.Want(t, `curl -sS -H "Authorization: Bearer $API" https://api.berth.test:$SECURE/curl &&
			python3 -ISc "import http.client as h; c = h.HTTPSConnection('api.berth.test:$SECURE'); `+
			`c.request('GET', '/python'); print(c.getresponse().read().decode(), end='')" &&
			node -e "require('https').get('https://api.berth.test:$SECURE/node', r => r.pipe(process.stdout))"`,
			answer+"\n"+answer+"\n"+answer)
		o.wantRequests(t, "api.berth.test /curl Bearer "+token, "api.berth.test /python Bearer "+token,
			"api.berth.test /node Bearer "+token)
	})
	t.Run("git pushes with Basic", func(t *testing.T) {
		b.Want(t,
			`git init -qb main && git -c user.name=me -c user.email=me@berth.test commit -qm first --allow-empty &&
			git push -q https://git.berth.test:$SECURE/repo.git main`, "")
		o.wantRequests(t, "git.berth.test /repo.git/git-receive-pack "+basic)
	})
	t.Run("no other host gets it, and nor does plain HTTP", func(t *testing.T) {
		// The operator's default allows the first. The second has a certificate for other names.
		b.Want(t, `curl -sS http://default.berth.test:$PLAIN/ https://impostor.test:$SECURE/ | cut -d, -f1`,
			"default.berth.test\nberth: the certificate of impostor.test:"+o.secure+" cannot be verified")
		wantNetworkRefusal(t, b, "curl -sS http://api.berth.test:$SECURE/plain", "only HTTPS")
		o.wantNoRequest(t, "impostor.test")
		o.wantNoRequest(t, "/plain")
	})
	t.Run("replaced while the session sleeps", func(t *testing.T) {
		b.Pause(t, b.ID)
		setSecret(t, b, "API", &protocol.Secret{Value: replaced, Host: "api.berth.test:" + o.secure})
		if state := b.Session(t, b.ID).State; state != protocol.StatePaused {
			t.Errorf("the update left the session %s", state)
		}
		o.wantNowhere(t, b, token, password, replaced)
		b.Want(t, "curl -sS https://api.berth.test:$SECURE/woken", "api.berth.test Bearer "+starsFor(replaced))
		o.wantRequests(t, "api.berth.test /woken Bearer "+replaced)
	})
	t.Run("a second secret for the host, in a header and a query of its own", func(t *testing.T) {
		const second = "second-9b07d1"
		file := filepath.Join(t.TempDir(), "key")
		Must(t, os.WriteFile(file, []byte(second), 0o600))
		host := "api.berth.test:" + o.secure
		b.CLI(t, "update", b.ID, "--secret", "KEY,from="+file+",host="+host+",header=X-Own,query=key")
		shown := protocol.SecretInfo{Name: "KEY", Host: host, Header: "X-Own", Query: "key"}
		if secrets := b.Session(t, b.ID).Secrets; !slices.Contains(secrets, shown) {
			t.Errorf("the session shows %+v", secrets)
		}
		const form = "key=%s&q=berth-placeholder-for-KEY [%s] [%[1]s] []"
		b.Want(t, `url=https://api.berth.test:$SECURE/keys
			curl -sS -H "x-api-key: $API" -H "x-own: $KEY" "$url?key=$KEY&q=$KEY" && curl -sS "$url?none"`,
			fmt.Sprintf(form, starsFor(second), starsFor(replaced))+"\nnone [] [] []")
		o.wantRequests(t, fmt.Sprintf(form, second, replaced))
		o.wantNowhere(t, b, second)
		setSecret(t, b, "KEY", nil)
	})
	t.Run("a client's own credentials are left alone", func(t *testing.T) {
		b.Want(t, `curl -sS -H "Authorization: Bearer mine" https://api.berth.test:$SECURE/`,
			"api.berth.test Bearer mine")
	})
	t.Run("its host closes when it is removed", func(t *testing.T) {
		setSecret(t, b, "API", nil)
		wantNetworkRefusal(t, b, "curl -sS https://api.berth.test:$SECURE/removed", "allow-list")
	})
}
