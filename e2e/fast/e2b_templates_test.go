package fast

import (
	"net/http"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// newSandbox returns its session.
func (k keyHolder) newSandbox(t *testing.T, body string) Box {
	t.Helper()
	k.call(t, "POST /v2/sandboxes", body).WantStatus(t, http.StatusCreated)
	var list protocol.SessionList
	k.Ask(t, k.Admin, "GET /v1/sessions?limit=1", "").Into(t, http.StatusOK, &list)
	return Box{Site: k.Site, ID: list.Sessions[0].ID}
}

func TestAnE2BBuildKeepsTheUsersTextAsText(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	var link struct{ URL string }
	k.call(t, "GET /templates/app/files/abc", "").Into(t, http.StatusCreated, &link)
	upload := "PUT " + strings.TrimPrefix(link.URL, k.URL)
	const oddName, odd = `a "b" $c`, "\"' \\ `id` $(id) $ #\nRUN false\r\n\\"
	files := tarOfTexts(t, map[string]string{"src/deep/a.py": "a\n", oddName: "odd\n"}).String()
	wantRefusal(t, k.Ask(t, "", upload+"x", files), http.StatusUnauthorized, "token")
	_, token, _ := strings.Cut(upload, "token=")
	k.Ask(t, token, "GET /v1/templates", "").WantProblem(t, protocol.ErrTokenInvalid)
	k.Ask(t, "", upload, files).WantStatus(t, http.StatusOK)

	built := k.BuildAsE2B(t, k.key, `{"name": "app", "cpuCount": 1, "memoryMB": 384}`, map[string]any{
		"fromImage": "e2bdev/base", "steps": []E2BStep{
			{Type: "COPY", Args: []string{"src/**/*.py", "code", "", ""}, FilesHash: "abc"},
			{Type: "ENV", Args: []string{"ODD", odd, "APP", "my app"}},
			{Type: "ENV", Args: []string{"BOTH", "${MISSING:-srv}/$APP"}},
			{Type: "WORKDIR", Args: []string{"$BOTH"}},
			{Type: "COPY", Args: []string{oddName, "./", "", "0600"}, FilesHash: "abc"},
		},
	})
	if built.Status != "ready" || !strings.Contains(built.Log, "step 4: WORKDIR") {
		t.Fatalf("the build ended as %+v", built)
	}
	b := k.newSandbox(t, `{"templateID": "team/app"}`)
	b.Want(t, `cd '/srv/my app'; stat -c '%n %a' *; cat ~/code/deep/a.py`, oddName+" 600\na")
	template, err := k.Client.Template(Bounded(t), "app", false)
	Must(t, err)
	if template.Workdir != "/srv/my app" {
		t.Errorf("the template works in %s", template.Workdir)
	}
	b.Want(t, `echo "${APP-unset}"`, "unset")
	if limits := k.Session(t, b.ID).Limits; limits.VCPUs != 1 || limits.MemoryMiB != 384 {
		t.Errorf("the sandbox has %+v", limits)
	}

	failed := k.BuildAsE2B(t, k.key, `{"name": "bad"}`, map[string]any{"fromTemplate": "app", "steps": []E2BStep{
		{Type: "ENV", Args: []string{"A", "b"}}, {Type: "COPY", Args: []string{"missing", "/"}, FilesHash: "abc"},
	}})
	if failed.Status != "error" || failed.Reason.Step != "2" || !strings.Contains(failed.Reason.Message, "missing") {
		t.Errorf("a copy of nothing ended as %+v", failed)
	}

	var made struct{ BuildID string }
	k.call(t, "POST /v3/templates", `{"name": "bad"}`).Into(t, http.StatusAccepted, &made)
	start := "POST /v2/templates/bad/builds/" + made.BuildID
	for step, mentions := range map[string]string{
		`{"type": "USER", "args": ["a\nRUN true"]}`:                            "not a user",
		`{"type": "ENV", "args": ["A=b\nRUN true #", "c"]}`:                    "not the name of a variable",
		`{"type": "COPY", "args": ["../other/a", "/"], "filesHash": "abc"}`:    "outside",
		`{"type": "COPY", "args": ["a", "/", "", "7 --x"], "filesHash": "ab"}`: "not a mode",
		`{"type": "ONBUILD", "args": ["RUN true"]}`:                            "a step is a RUN",
	} {
		reply := k.call(t, start, `{"fromTemplate": "base", "steps": [`+step+`]}`)
		wantRefusal(t, reply, http.StatusBadRequest, mentions)
	}
	wantRefusal(t, k.call(t, start, `{"fromImage": "a b"}`), http.StatusBadRequest, "not the name of an image")
	wantRefusal(t, k.call(t, start, `{"fromTemplate": "code-interpreter-v1"}`), http.StatusNotFound, "build data")
	user := holderOfKey(t, k.Site, "--scope", "sessions")
	wantRefusal(t, user.call(t, "POST /v3/templates", `{"name": "bad"}`), http.StatusForbidden, "admin")
	wantRefusal(t, user.call(t, "GET /templates/app/files/abc", ""), http.StatusForbidden, "admin")
	wantRefusal(t, user.call(t, "DELETE /templates/app", ""), http.StatusForbidden, "admin")
}

func TestAnE2BTemplateInheritsTheWorkspaceAsItsWorkdir(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	steps := []E2BStep{{Type: "WORKDIR", Args: []string{"/workspace"}}}
	k.BuildAsE2B(t, k.key, `{"name": "parent"}`, map[string]any{"fromTemplate": "base", "steps": steps})
	k.BuildAsE2B(t, k.key, `{"name": "child"}`, map[string]any{"fromTemplate": "parent"})
	child, err := k.Client.Template(Bounded(t), "child", false)
	Must(t, err)
	if child.Workdir != "/workspace" || !child.ChoseWorkspace {
		t.Errorf("the child is in %s", child.Workdir)
	}
}

func TestE2BTagsChooseVersionsAndDeleteFindsSnapshots(t *testing.T) {
	t.Parallel()
	k := holderOfKey(t, newUp(t).Site)
	for _, name := range []string{"app", "app:staging"} {
		k.BuildAsE2B(t, k.key, `{"name": "`+name+`"}`, map[string]any{"fromTemplate": "base"})
	}
	wantVersion := func(want int) Box {
		t.Helper()
		b := k.newSandbox(t, `{"templateID": "app"}`)
		if got := k.Session(t, b.ID).TemplateVersion; got != want {
			t.Errorf("the sandbox has version %d, not %d", got, want)
		}
		return b
	}
	wantVersion(1)
	k.call(t, "POST /templates/tags", `{"target": "app:staging", "tags": ["default"]}`).
		WantStatus(t, http.StatusCreated)
	k.call(t, "DELETE /templates/tags", `{"name": "app", "tags": ["staging"]}`).WantStatus(t, http.StatusNoContent)
	b := wantVersion(2)
	wantRefusal(t, k.call(t, "POST /v2/sandboxes", `{"templateID": "app:staging"}`), http.StatusNotFound, "no tag")
	var tags []struct{ Tag string }
	k.call(t, "GET /templates/team%2Fapp/tags", "").Into(t, http.StatusOK, &tags)
	var listed []struct{ TemplateID string }
	k.call(t, "GET /v2/templates", "").Into(t, http.StatusOK, &listed)
	if len(tags) != 1 || tags[0].Tag != "default" || len(listed) != 1 || listed[0].TemplateID != "app" {
		t.Errorf("the tags are %v, and the templates %v", tags, listed)
	}

	k.call(t, "POST /sandboxes/"+b.ID+"/snapshots", `{"name": "saved"}`).WantStatus(t, http.StatusCreated)
	wantRefusal(t, k.call(t, "POST /v3/templates", `{"name": "saved"}`), http.StatusConflict, "snapshot")
	k.call(t, "DELETE /templates/tags", `{"name": "app", "tags": ["default"]}`).WantStatus(t, http.StatusNoContent)
	wantRefusal(t, k.call(t, "POST /sandboxes/"+b.ID+"/snapshots", `{"name": "app"}`), http.StatusConflict, "template")
	k.CLI(t, "snapshot", "create", b.ID, "app")
	wantRefusal(t, k.call(t, "DELETE /templates/app", ""), http.StatusConflict, "both")
	k.CLI(t, "snapshot", "rm", "app")
	wantRefusal(t, k.call(t, "DELETE /templates/app:1", ""), http.StatusBadRequest, "no tag")
	for _, name := range []string{"saved:default", "app"} {
		k.call(t, "DELETE /templates/"+name, "").WantStatus(t, http.StatusNoContent)
		k.call(t, "DELETE /templates/"+name, "").WantStatus(t, http.StatusNotFound)
	}
	k.call(t, "GET /templates/aliases/app", "").WantStatus(t, http.StatusNotFound)
	k.call(t, "GET /templates/aliases/base", "").WantStatus(t, http.StatusOK)
}
