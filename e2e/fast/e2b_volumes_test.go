package fast

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// volumeHolder calls the routes for a volume's content.
type volumeHolder struct {
	*Site
	Name, Token, Domain string
}

func (k keyHolder) newVolume(t *testing.T, name string) volumeHolder {
	v := volumeHolder{Site: k.Site}
	k.call(t, "POST /volumes", `{"name": "`+name+`"}`).Into(t, http.StatusCreated, &v)
	return v
}

// ask takes a route such as "GET file?path=/a".
func (v volumeHolder) ask(t *testing.T, route, body string) APIReply {
	t.Helper()
	return v.Ask(t, v.Token, strings.Replace(route, " ", " /volumecontent/"+v.Name+"/", 1), body)
}

func (v volumeHolder) wantText(t *testing.T, path, want string) {
	t.Helper()
	if got := string(v.ask(t, "GET file?path="+path, "").WantStatus(t, http.StatusOK).Body); got != want {
		t.Errorf("%s has %q, not %q", path, got, want)
	}
}

func TestAnE2BVolumeIsWrittenWithAndWithoutASandbox(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	v := k.newVolume(t, "data")
	var writers sync.WaitGroup
	for _, name := range []string{"a", "b"} {
		writers.Go(func() {
			if reply := v.ask(t, "PUT file?force=true&path=/in/"+name, name); reply.Status != http.StatusCreated {
				t.Errorf("one of two writes at once answered %s", reply.Body)
			}
		})
	}
	writers.Wait()
	v.wantText(t, "/in/a", "a")

	const mounts = `{"volumeMounts": [{"name": "data", "path": "/data"}]}`
	b := k.newSandbox(t, mounts)
	wantRefusal(t, k.call(t, "POST /v2/sandboxes", mounts), http.StatusConflict, b.ID)
	b.Want(t, "cd /data; echo private >~/secret; ln -s ~ home; ln -s ~/secret secret; cat in/*", "ab")
	wantRefusal(t, v.ask(t, "PUT file?path=/in/a", "again"), http.StatusConflict, "already exists")
	v.ask(t, "PUT file?path=/missing/a", "a").WantStatus(t, http.StatusNotFound)
	v.ask(t, "GET path?path=/in/a/below", "").WantStatus(t, http.StatusNotFound)
	v.ask(t, "PUT file?path=/in/c&mode=384", "c").WantStatus(t, http.StatusCreated)
	v.ask(t, "DELETE path?path=/in/b", "").WantStatus(t, http.StatusNoContent)
	b.Want(t, "cd /data/in; stat -c '%n %a' *", "a 644\nc 600")
	for _, route := range []string{
		"GET file?path=/secret", "GET dir?path=/home", "GET path?path=/home/secret", "DELETE path?path=/home/secret",
		"PUT file?path=/secret&force=true", "POST dir?path=/home/new&force=true",
	} {
		wantRefusal(t, v.ask(t, route, ""), http.StatusForbidden, "out of the volume")
	}
	v.ask(t, "GET file?path=/../home/user/secret", "").WantStatus(t, http.StatusForbidden)
	b.Want(t, "cat ~/secret; ls ~", "private\nsecret")

	k.call(t, "POST /sandboxes/"+b.ID+"/pause", "").WantStatus(t, http.StatusNoContent)
	wantRefusal(t, v.ask(t, "GET dir?path=/", ""), http.StatusConflict, "paused")
	k.WantStillAsleep(t, b.ID)
	k.call(t, "DELETE /sandboxes/"+b.ID, "").WantStatus(t, http.StatusNoContent)
	var listed []struct{ Path string }
	v.ask(t, "GET dir?path=/in", "").Into(t, http.StatusOK, &listed)
	if len(listed) != 2 || listed[1].Path != "/in/c" {
		t.Errorf("the folder has %v", listed)
	}
}

func TestAnE2BVolumesTokenIsForThatVolumeAlone(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	v, other := k.newVolume(t, "one"), k.newVolume(t, "two")
	if !strings.HasSuffix(v.Domain, ".invalid") {
		t.Errorf("an SDK that is not told where the content is would send the token to api.%s", v.Domain)
	}
	other.Token = v.Token
	wantRefusal(t, other.ask(t, "GET dir?path=/", ""), http.StatusUnauthorized, "another volume")
	k.Ask(t, v.Token, "GET /volumes", "").WantStatus(t, http.StatusUnauthorized)
	k.Ask(t, v.Token, "GET /v1/volumes", "").WantProblem(t, protocol.ErrTokenInvalid)
	k.Ask(t, "", "PUT /templates/uploads?token="+v.Token, "").WantStatus(t, http.StatusUnauthorized)
	holderOfKey(t, k.Site, "--scope", "sessions", "--sub", "ann").call(t, "GET /volumes/one", "").
		WantStatus(t, http.StatusNotFound)

	k.call(t, "DELETE /volumes/one", "").WantStatus(t, http.StatusNoContent)
	wantRefusal(t, v.ask(t, "GET path?path=/", ""), http.StatusUnauthorized, "deleted")
	k.newVolume(t, "one")
	wantRefusal(t, v.ask(t, "GET path?path=/", ""), http.StatusUnauthorized, "another volume")

	holderOfKey(t, k.Site, "--ttl", "4s").call(t, "GET /volumes/one", "").Into(t, http.StatusOK, &v)
	Eventually(t, "the token to end with its key", func() bool {
		return strings.Contains(string(v.ask(t, "GET path", "").Body), string(protocol.ErrTokenExpired))
	})
}
