package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestFileCallsReachTheirRoutes(t *testing.T) {
	seen := make(chan string, 1)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		route := strings.TrimPrefix(r.RequestURI, "/v1/sessions/s_1/")
		seen <- strings.TrimSpace(r.Method + " " + route + " " + string(body))
		fmt.Fprint(w, "{}")
	})
	ctx := t.Context()
	expect := func(want string, err error) {
		t.Helper()
		check(t, err)
		if got := <-seen; got != want {
			t.Errorf("sent %q, want %q", got, want)
		}
	}
	_, err := c.WriteFile(ctx, "s_1", "a&b=\xff ", strings.NewReader("hi"),
		WithMode(fs.ModeSetuid|0o55), AsUser("root"))
	expect("PUT files?mode=4055&path=a%26b%3D%FF+&user=root hi", err)
	_, err = c.StatFile(ctx, "s_1", "a", AsUser(""))
	expect("GET files/stat?path=a", err)
	_, err = c.MakeFolder(ctx, "s_1", "a")
	expect("POST files/mkdir?path=a", err)
	_, err = c.MoveFile(ctx, "s_1", "a", "b")
	expect("POST files/move?path=a&to=b", err)
	expect("DELETE files?path=a&recursive=true", c.RemoveFile(ctx, "s_1", "a", Recursive()))
	expect("PUT files/archive?path=a tar", c.WriteArchive(ctx, "s_1", "a", strings.NewReader("tar")))
	tar, err := c.ReadArchive(ctx, "s_1", "a")
	expect("GET files/archive?path=a", err)
	tar.Close()
}

func TestUploadIsSentAgainOnlyIfItCanSeek(t *testing.T) {
	renewing := WithTokenSource(func(context.Context) (string, error) { return "second", nil })
	for _, refusal := range []protocol.Code{protocol.ErrInterrupted, protocol.ErrTokenExpired} {
		var calls atomic.Int32
		c := serve(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if calls.Add(1)%2 == 1 {
				refuse(w, refusal)
				return
			}
			fmt.Fprintf(w, `{"name":%q,"size":%d}`, body, r.ContentLength)
		}, renewing)
		content := strings.NewReader("-content")
		_, _ = content.ReadByte()
		info, err := c.WriteFile(t.Context(), "s_1", "f", content)
		if err != nil || info.Name != "content" || info.Size != 7 {
			t.Errorf("%s, seekable: %+v, %v", refusal, info, err)
		}
		_, err = c.WriteFile(t.Context(), "s_1", "f", io.MultiReader(strings.NewReader("once")))
		if !errors.Is(err, refusal) || calls.Load() != 3 {
			t.Errorf("%s, a stream: %v after %d calls in all", refusal, err, calls.Load())
		}
	}
}

// shrunk claims more bytes than it has.
type shrunk struct{ *strings.Reader }

func (s shrunk) Seek(offset int64, whence int) (int64, error) {
	if whence == io.SeekEnd {
		return s.Size() + 1, nil
	}
	return s.Reader.Seek(offset, whence)
}

func TestFailedContentNeverArrivesAsWhole(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil {
			t.Errorf("the server took %q for the whole", body)
		}
		refuse(w, protocol.ErrInterrupted)
	})
	broken := io.MultiReader(strings.NewReader("part"), iotest.ErrReader(fs.ErrPermission))
	if _, err := c.WriteFile(t.Context(), "s_1", "f", broken); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a failed read: %v", err)
	}
	_, err := c.WriteFile(t.Context(), "s_1", "f", shrunk{strings.NewReader("part")})
	if err == nil || !strings.Contains(err.Error(), "4 of its 5 bytes") {
		t.Errorf("a file that shrank: %v", err)
	}
}

func TestUploadStreamsAndEndsWithItsContextWhileAReadIsBlocked(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = r.Body.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, r.Body)
	})
	blocked, release := io.Pipe()
	defer release.Close()
	_, err := c.WriteFile(ctx, "s_1", "f", io.MultiReader(strings.NewReader("first"), blocked))
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestReadFileGivesRangesAndTheMode(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(protocol.FileModeHeader, "4750")
		switch r.URL.Query().Get("path") {
		case "cut":
			w.Header().Set("Content-Length", "10")
			breakAfter(w, "01")
		case "no ranges":
			r.Header.Del("Range")
		}
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
	})
	for span, want := range map[[2]int64]string{
		{0, 0}: "0123456789", {0, 1}: "0", {2, 3}: "234", {8, 0}: "89", {-3, 0}: "789", {9, 5}: "9",
	} {
		file, err := c.ReadFile(t.Context(), "s_1", "f", WithRange(span[0], span[1]))
		check(t, err)
		got, err := io.ReadAll(file)
		file.Close()
		if err != nil || string(got) != want || file.Length != int64(len(want)) || file.Size != 10 ||
			file.Mode != 0o750 {
			t.Errorf("%v: %q, %v, %+v", span, got, err, file)
		}
	}
	if _, err := c.ReadFile(t.Context(), "s_1", "no ranges", WithRange(2, 3)); err == nil {
		t.Error("the whole file passed for a range")
	}
	file, err := c.ReadFile(t.Context(), "s_1", "cut")
	check(t, err)
	defer file.Close()
	if _, err := io.ReadAll(file); err == nil {
		t.Error("a cut download passed for the whole")
	}
}

func TestFilesFollowsCursorsUntilAnError(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Query().Get("cursor") {
		case "":
			fmt.Fprint(w, `{"files":[{"name":"a"},{"name":"b"}],"next_cursor":"b"}`)
		case "b":
			fmt.Fprint(w, `{"files":[{"name":"c"}],"next_cursor":"c"}`)
		default:
			refuse(w, protocol.ErrFileNotFound)
		}
	})
	files := c.Files(t.Context(), "s_1", ".")
	for range 2 {
		names, last := "", error(nil)
		for info, err := range files {
			last = err
			if err == nil {
				names += info.Name
			}
		}
		if names != "abc" || !errors.Is(last, protocol.ErrFileNotFound) {
			t.Errorf("listed %q, then %v", names, last)
		}
	}
}
