package fast

import (
	"net/http"
	"strings"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func TestFileDetailsKeepToTheSessionsRules(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	policy := protocol.FilePolicy{Exportable: []string{"/workspace/out"}}
	b := u.NewBox(t, protocol.CreateRequest{Sudo: new(false), Files: policy})
	ask := func(method, route string) APIReply {
		return u.Ask(t, u.Admin, method+" /v1/sessions/"+b.ID+"/files"+route, "")
	}
	detailsOf := func(path string) protocol.FileDetails {
		return *replyAs[protocol.FileInfo](t, ask("GET", "/stat?details=true&path="+path), http.StatusOK).Details
	}
	ask("PUT", "?path=private&attribute=user.a=secret").WantStatus(t, http.StatusOK)
	ask("PUT", "?path=out/f&attribute=user.a=1&attribute=user.app.b=2").WantStatus(t, http.StatusOK)
	b.Want(t, "ln -s ../private out/leak", "")
	ask("PUT", "?path=out/f&clear_attributes=user.app.&attribute=user.app.c=x=y").WantStatus(t, http.StatusOK)
	if got := detailsOf("out/f").Attributes; len(got) != 2 || got["user.a"] != "1" || got["user.app.c"] != "x=y" {
		t.Errorf("the attributes are %v", got)
	}
	if got := detailsOf("out/leak"); got.Resolved != nil || got.Attributes != nil || got.Owner != "user" {
		t.Errorf("a link out of what is exportable shows %+v", got)
	}
	ask("GET", "/stat?path=private&within=/").WantProblem(t, protocol.ErrPathNotAllowed)
	ask("GET", "/stat?path=out&sudo=true").WantProblem(t, protocol.ErrPermissionDenied, "sudo")
	ask("PUT", "?path=f&attribute=security.capability=x").WantProblem(t, protocol.ErrInvalidRequest, "user.")
	ask("PUT", "?path=f&clear_attributes=s").WantProblem(t, protocol.ErrInvalidRequest, "user.")
	ask("PUT", "?path=f&attribute=user.a="+strings.Repeat("x", protocol.MaxAttributeBytes)).
		WantProblem(t, protocol.ErrLimitExceeded)
}

func TestWatchThatNobodyPollsEnds(t *testing.T) {
	t.Parallel()
	b := newUp(t).NewBox(t, protocol.CreateRequest{})
	result := b.Result(t, Job{Watch: &protocol.Watch{Path: ".", PollWithin: protocol.Duration(time.Millisecond)}})
	WantEnding(t, result, protocol.StatusExited, 1)
	wantParts(t, result.Stderr, "not polled")
}
