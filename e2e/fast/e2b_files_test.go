package fast

import (
	"bytes"
	"compress/gzip"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	. "github.com/berth-sh/berth/e2e/harness"
)

func (d daemon) put(t *testing.T, path, content string, headers ...string) APIReply {
	t.Helper()
	return d.ask(t, "POST /files?path="+path, content, append(headers, "Content-Type", "application/octet-stream")...)
}

func (d daemon) wantEvents(t *testing.T, watcher, want string) {
	t.Helper()
	reply := d.unary(t, "Filesystem/GetWatcherEvents", watcher)
	var got []string
	for _, event := range replyAs[struct{ Events []watchEvent }](t, reply, http.StatusOK).Events {
		got = append(got, strings.TrimPrefix(event.Type, "EVENT_TYPE_")+" "+event.Name)
	}
	if strings.Join(got, ", ") != want {
		t.Errorf("the watcher has %q, want %s", got, want)
	}
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%.1000s lacks %s", got, part)
		}
	}
}

// formOf takes pairs of a path and its content.
func formOf(t *testing.T, files ...string) (body, contentType string) {
	var form strings.Builder
	w := multipart.NewWriter(&form)
	for i := 0; i < len(files); i += 2 {
		part, err := w.CreateFormFile("file", files[i])
		Must(t, err)
		Must(t, Failure(io.WriteString(part, files[i+1])))
	}
	Must(t, w.Close())
	return form.String(), w.FormDataContentType()
}

func gzipOf(t *testing.T, text string) string {
	var packed strings.Builder
	w := gzip.NewWriter(&packed)
	Must(t, Failure(io.WriteString(w, text)))
	Must(t, w.Close())
	return packed.String()
}

func TestE2BFiles(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	d := daemonOf(u.Site, holderOfKey(t, u.Site).create(t, ""))
	large := strings.Repeat("0123456789", 100_000)

	t.Run("Transfers", func(t *testing.T) {
		form, contentType := formOf(t, "deep/large", large, "/tmp/small", "")
		reply := d.ask(t, "POST /files", gzipOf(t, form), "Content-Type", contentType, "Content-Encoding", "gzip")
		wantParts(t, string(reply.Body), `"path":"/home/user/deep/large"`, `"path":"/tmp/small"`)
		packed := d.ask(t, "GET /files?path=~/deep/large", "", "Accept-Encoding", "gzip")
		unpacked, err := gzip.NewReader(bytes.NewReader(packed.Body))
		if ReadWhole(t, unpacked, err) != large {
			t.Error("the file came back changed")
		}
		part := d.ask(t, "GET /files?path=deep/large", "", "Range", "bytes=12-14")
		if string(part.WantStatus(t, http.StatusPartialContent).Body) != "234" {
			t.Errorf("the range is %.100q", part.Body)
		}
		wantRefusal(t, d.ask(t, "GET /files?path=missing", ""), http.StatusNotFound, "missing")
		wantRefusal(t, d.ask(t, "GET /files?path=deep", ""), http.StatusBadRequest, "not a plain file")
		wantRefusal(t, d.ask(t, "GET /files?path=x&username=stranger", ""), http.StatusUnauthorized, "stranger")
	})
	t.Run("CutUploadChangesNothing", func(t *testing.T) {
		d.put(t, "kept", "old").WantStatus(t, http.StatusOK)
		for _, content := range []string{"a short one, which is held whole", large} {
			form, contentType := formOf(t, "kept", content)
			cut := d.ask(t, "POST /files", form[:len(form)-80], "Content-Type", contentType)
			wantRefusal(t, cut, http.StatusBadRequest, "whole")
			packed := gzipOf(t, content)
			cut = d.put(t, "kept", packed[:len(packed)-4], "Content-Encoding", "gzip")
			wantRefusal(t, cut, http.StatusBadRequest, "whole")
		}
		d.Want(t, "cat ~/kept", "old")
	})
	t.Run("Entries", func(t *testing.T) {
		d.put(t, "e/file", "four", "X-Metadata-Author", "ann").WantStatus(t, http.StatusOK)
		d.Want(t, "ln -s file ~/e/link", "")
		wantParts(t, d.succeed(t, "Filesystem/Stat", `{"path": "e/link"}`),
			`"type":"FILE_TYPE_FILE"`, `"symlinkTarget":"/home/user/e/file"`, `"mode":420`, `"owner":"user"`)
		wantParts(t, d.succeed(t, "Filesystem/Move", `{"source": "e/file", "destination": "e/new/file"}`),
			`"path":"/home/user/e/new/file"`, `"size":"4"`, `"permissions":"-rw-r--r--"`, `"metadata":{"author":"ann"}`)
		d.put(t, "e/new/file", "again", "X-Metadata-Other", "x").WantStatus(t, http.StatusOK)
		wantParts(t, d.succeed(t, "Filesystem/ListDir", `{"path": "e", "depth": 2}`), `"metadata":{"other":"x"}`)

		d.fail(t, "Filesystem/Move", `{"source": "missing", "destination": "unmade/file"}`, "not_found")
		d.fail(t, "Filesystem/Stat", `{"path": "unmade"}`, "not_found")
		d.fail(t, "Filesystem/Stat", `{"path": "e/new/file/below"}`, "not_found")
		d.fail(t, "Filesystem/MakeDir", `{"path": "e"}`, "already_exists")
		d.fail(t, "Filesystem/MakeDir", `{"path": "e/new/file"}`, "invalid_argument")
		d.fail(t, "Filesystem/Remove", `{}`, "invalid_argument")
		d.succeed(t, "Filesystem/Remove", `{"path": "e"}`)
		d.succeed(t, "Filesystem/Remove", `{"path": "e"}`)
		d.fail(t, "Filesystem/ListDir", `{"path": "e"}`, "not_found")
	})
	t.Run("ListHasEveryPage", func(t *testing.T) {
		d.Want(t, "mkdir ~/many; cd ~/many; touch $(seq 1100)", "")
		if n := strings.Count(d.succeed(t, "Filesystem/ListDir", `{"path": "many"}`), `"name"`); n != 1100 {
			t.Errorf("it has %d entries", n)
		}
	})
}

func TestE2BWatches(t *testing.T) {
	t.Parallel()
	u := newUp(t)
	d := daemonOf(u.Site, holderOfKey(t, u.Site).createWithoutSudo(t))

	t.Run("WatcherTellsEachChangeOnce", func(t *testing.T) {
		d.succeed(t, "Filesystem/MakeDir", `{"path": "polled"}`)
		watcher := d.succeed(t, "Filesystem/CreateWatcher", `{"path": "polled", "recursive": true}`)
		d.put(t, "polled/a", "x").WantStatus(t, http.StatusOK)
		d.wantEvents(t, watcher, "CREATE a, WRITE a")
		d.wantEvents(t, watcher, "")
		d.succeed(t, "Filesystem/Move", `{"source": "polled/a", "destination": "polled/b"}`)
		d.wantEvents(t, watcher, "RENAME a, CREATE b")
		d.fail(t, "Filesystem/CreateWatcher", `{"path": "polled/b"}`, "invalid_argument")
		d.succeed(t, "Filesystem/RemoveWatcher", watcher)
		d.fail(t, "Filesystem/GetWatcherEvents", watcher, "not_found")
	})
	t.Run("WatchEndsWithItsClient", func(t *testing.T) {
		d.succeed(t, "Filesystem/MakeDir", `{"path": "streamed"}`)
		stream := d.stream(t, "Filesystem/WatchDir", []string{`{"path": "streamed", "includeEntry": true}`})
		if first := stream.next(t); first.Start == nil {
			t.Fatalf("the first message is %+v", first)
		}
		d.put(t, "streamed/a", "four").WantStatus(t, http.StatusOK)
		if event := stream.next(t).Filesystem; event.Name != "a" || event.Entry == nil || event.Entry.Size != "4" {
			t.Errorf("the event is %+v", event)
		}
		stream.hangUp()
		Eventually(t, "nothing runs", func() bool {
			running := u.Ask(t, u.Admin, "GET /v1/sessions/"+d.ID+"/processes?running=true", "")
			return !bytes.Contains(running.WantStatus(t, http.StatusOK).Body, []byte(`"id"`))
		})
	})
}
