package files

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn/conntest"
)

func answering(reply string) conntest.Agent {
	return func(_ guest.Request, stream *guest.Stream) {
		_ = stream.SendJSON(guest.KindJSON, json.RawMessage(reply))
	}
}

func TestImpossibleAnswersAreRefused(t *testing.T) {
	const file = `{"path":"/f","name":"f","type":"file","mode":"644"}`
	const match = `{"path":"/f","line":1,"text":"x"}`
	const skipped = `{"path":"/f","code":"permission_denied"}`
	search := guest.File{Op: guest.OpSearch, Count: 1, Cursor: "here"}
	find := guest.File{Op: guest.OpFind, Count: 1}
	found := func(fields string) string { return `{"found":{"matches":[]` + fields + `}}` }
	matches := func(list string) string { return `{"found":{"matches":[` + list + `]}}` }
	for _, test := range []struct {
		asked    guest.File
		reply    string
		possible bool
	}{
		{search, matches(match), true},
		{search, found(`,"truncated":true,"next_cursor":"on","skipped_count":2,"skipped":[` + skipped + `]`), true},
		{search, `{}`, false},
		{search, matches(match + "," + match), false},
		{search, matches(`{"path":"f","line":1}`), false},
		{search, matches(`{"path":"/f","line":0}`), false},
		{search, matches(`{"path":"/f","line":1,"after":["unasked"]}`), false},
		{search, matches(`{"path":"/f","line":1,"text":"` + strings.Repeat("x", 501) + `"}`), false},
		{search, found(`,"truncated":true`), false},
		{search, found(`,"truncated":true,"next_cursor":"here"`), false},
		{search, found(`,"skipped":[` + skipped + `]`), false},
		{search, found(`,"skipped_count":1,"skipped":[{"path":"/f","code":"session_deleted"}]`), false},
		{find, `{"list":{"files":[` + file + `]}}`, true},
		{find, `{"list":{"files":[` + file + "," + file + `]}}`, false},
		{find, `{"list":{"files":[],"skipped_count":-1}}`, false},
		{guest.File{Op: guest.OpStat, WithVersion: true}, `{"info":` + file + `}`, false},
		{guest.File{Op: guest.OpStat}, `{"info":{"version":"\r\nSet-Cookie: a",` + file[1:] + `}`, false},
	} {
		f, _ := newFiles(t, answering(test.reply))
		_, err := f.Do(t.Context(), test.asked)
		if test.possible && err != nil || !test.possible && !errors.Is(err, guest.ErrGarbled) {
			t.Errorf("%.200s gave %v", test.reply, err)
		}
	}
}

func TestAnOldAgentIsNotAskedWhatItWouldGetWrong(t *testing.T) {
	asked := make(chan guest.File, 16)
	f, s := newFiles(t, func(request guest.Request, stream *guest.Stream) {
		info := protocol.FileInfo{Path: "/proc/version", Name: "a", Type: "file", Mode: "644"}
		reply := guest.Reply{Info: &info}
		if request.File != nil {
			asked <- *request.File
		}
		if request.File != nil && request.File.Op == guest.OpList {
			reply = guest.Reply{List: &protocol.FileList{Files: []protocol.FileInfo{info, info}}}
		}
		_ = stream.SendJSON(guest.KindJSON, reply)
	})
	s.Link.AgentVersion = 1
	for _, request := range []guest.File{
		{Op: guest.OpFind}, {Op: guest.OpSearch}, {Op: guest.OpEdit}, {Op: guest.OpList, Recursive: true},
		{Op: guest.OpPack, Gitignore: true}, {Op: guest.OpPack, Exclude: []string{"x"}},
		{Op: guest.OpStat, WithVersion: true}, {Op: guest.OpWrite, IfVersion: "v"}, {Op: guest.OpWrite, IfAbsent: true},
		{Op: guest.OpMkdir, Path: "~/x"}, {Op: guest.OpMove, To: "~"},
	} {
		if _, err := f.Do(t.Context(), request); !errors.Is(err, protocol.ErrRestartRequired) || len(asked) > 0 {
			t.Fatalf("%+v gave %v", request, err)
		}
	}
	_, err := f.Do(t.Context(), guest.File{Op: guest.OpMkdir, Path: "/tmp", Mode: new(uint32(0o755))})
	if stat, mkdir := <-asked, <-asked; err != nil || stat.Op != guest.OpStat || mkdir.Mode != nil {
		t.Errorf("for a folder that exists it asked %+v and %+v: %v", stat, mkdir, err)
	}
	reply, err := f.Do(t.Context(), guest.File{Op: guest.OpList, Count: 1})
	if err != nil || len(reply.List.Files) != 1 || reply.List.NextCursor != `"a"` {
		t.Errorf("a page of one is %+v, %v", reply.List, err)
	}
	err = f.Download(t.Context(), guest.File{Op: guest.OpRead}, func(guest.Reply) io.Writer { return io.Discard })
	if !errors.Is(err, protocol.ErrRestartRequired) {
		t.Errorf("a file of /proc gave %v", err)
	}
}

func TestLargeDownloadsWaitWithoutHoldingUpSmallOnes(t *testing.T) {
	large := strings.Repeat("x", smallBytes+1)
	f, _ := newFiles(t, func(request guest.Request, stream *guest.Stream) {
		oneFile(map[string]string{"/large": large, "/small": "x"}[request.File.Path])(request, stream)
	})
	f.Limit = func() int64 { return 1 << 20 }
	const downloads = transferPlaces + smallPlaces
	began, release := make(chan struct{}, downloads), make(chan struct{})
	var requests sync.WaitGroup
	for range downloads {
		requests.Go(func() {
			var got strings.Builder
			err := f.Download(t.Context(), guest.File{Op: guest.OpRead, Path: "/large"}, func(guest.Reply) io.Writer {
				began <- struct{}{}
				<-release
				return &got
			})
			if err != nil || got.String() != large {
				t.Errorf("a large download gave %d bytes, %v", got.Len(), err)
			}
		})
	}
	for range transferPlaces {
		<-began
	}
	small := guest.File{Op: guest.OpRead, Path: "/small"}
	err := f.Download(t.Context(), small, func(guest.Reply) io.Writer { return io.Discard })
	if err != nil || len(began) > 0 || !f.Busy() {
		t.Errorf("a small download gave %v, with %d large ones too many", err, len(began))
	}
	close(release)
	requests.Wait()
	if f.Busy() {
		t.Error("it is busy with no request")
	}
}
