package files

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/guestconn/conntest"
)

func newFiles(t *testing.T, agent conntest.Agent) (*Files, *conntest.Session) {
	s := conntest.New(t, agent)
	return &Files{Guest: s, Audit: s.Audit, Limit: func() int64 { return 10 }, HangTimeout: time.Minute}, s
}

// oneFile is an agent that reads and writes a file with those contents.
func oneFile(contents string) conntest.Agent {
	return func(request guest.Request, stream *guest.Stream) {
		transfer := guest.NewTransfer(stream, 0)
		defer transfer.Close()
		info := &protocol.FileInfo{Path: "/f", Name: "f", Type: "file", Mode: "644", Size: int64(len(contents))}
		if request.File.Op == guest.OpRead {
			_ = transfer.SendReply(guest.Reply{Info: info, Length: info.Size})
			_, _ = io.WriteString(transfer, contents)
			_ = transfer.End()
		} else {
			_ = transfer.SendReply(guest.Reply{})
			info.Size, _ = io.Copy(io.Discard, transfer)
		}
		_ = transfer.SendReply(guest.Reply{Info: info})
	}
}

func TestTransfersAreBoundedAndRecorded(t *testing.T) {
	for contents, want := range map[string]error{"ten bytes.": nil, "eleven bytes": protocol.ErrTooLarge} {
		f, s := newFiles(t, oneFile(contents))
		var got bytes.Buffer
		into := func(guest.Reply) io.Writer { return &got }
		err := f.Download(t.Context(), guest.File{Op: guest.OpRead, Path: "/f"}, into)
		if !errors.Is(err, want) || err == nil && got.String() != contents {
			t.Errorf("a download of %q gave %q, %v", contents, &got, err)
		}
		reply, err := f.Upload(t.Context(), guest.File{Op: guest.OpWrite, Path: "/f"}, strings.NewReader(contents), -1)
		if !errors.Is(err, want) || err == nil && reply.Info.Size != 10 {
			t.Errorf("an upload of %q gave %+v, %v", contents, reply.Info, err)
		}
		events := s.Events()
		if len(events) != 2 {
			t.Fatalf("recorded %+v", events)
		}
		for _, event := range events {
			refused := event.Result == protocol.ResultRefused
			if event.Path != "/f" || refused != (want != nil) || !refused && event.Bytes != 10 {
				t.Errorf("for %q it recorded %+v", contents, event)
			}
		}
	}
}
