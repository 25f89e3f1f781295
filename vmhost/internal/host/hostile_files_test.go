//go:build linux

package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"

	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/session"
)

// cappedSink fails a download that delivers more than the session allows.
type cappedSink struct{ left int }

func (c *cappedSink) Write(p []byte) (int, error) {
	if c.left -= len(p); c.left < 0 {
		return 0, errors.New("more bytes than the limit")
	}
	return len(p), nil
}

func fileCall(op guest.FileOp) func(context.Context, *session.Session) (string, error) {
	return func(ctx context.Context, s *session.Session) (_ string, err error) {
		switch request := (guest.File{Op: op, Path: "f"}); op {
		case guest.OpRead:
			err = s.Files.Download(ctx, request, func(r guest.Reply) io.Writer { return &cappedSink{int(r.Length)} })
		case guest.OpPack:
			err = s.Files.Download(ctx, request,
				func(guest.Reply) io.Writer { return &cappedSink{int(s.Files.Limit())} })
		case guest.OpWrite:
			_, err = s.Files.Upload(ctx, request, bytes.NewReader(make([]byte, 1<<20)), -1)
		default:
			_, err = s.Files.Do(ctx, request)
		}
		return "done", err
	}
}

func fileLies() []lie {
	const plain = `"path":"/f","name":"f","type":"file","mode":"644"`
	agreed, end := jsonMessage(`{}`), guest.Message{Kind: guest.KindDataEnd}
	data := guest.Message{Kind: guest.KindData, Data: make([]byte, 1000)}
	announce := func(size, length int64) guest.Message {
		return jsonMessage(`{"info":{%s,"size":%d},"length":%d}`, plain, size, length)
	}
	file := func(act func(*guest.Stream)) standInAgent { return script{file: act}.serve }
	// A later field replaces an earlier one of the same name.
	described := func(fields string) standInAgent {
		return file(sending(jsonMessage(`{"info":{%s,%s}}`, plain, fields)))
	}
	stat, list := fileCall(guest.OpStat), fileCall(guest.OpList)
	read, pack, write := fileCall(guest.OpRead), fileCall(guest.OpPack), fileCall(guest.OpWrite)
	return []lie{
		{"HonestStat", described(`"size":1`), stat, "done"},
		{"HonestRead", file(sending(announce(1000, 1000), data, end, agreed)), read, "done"},
		{"NegativeSize", described(`"size":-1`), stat, "interrupted"},
		{"UnknownType", described(`"type":"door"`), stat, "interrupted"},
		{"HeaderForAMode", described(`"mode":"7\r\nSet-Cookie: a=b"`), stat, "interrupted"},
		{"TimeThatCannotBeWritten", described(`"modified_at":"2030-01-01T00:00:00+24:00"`), stat, "interrupted"},
		{"StatWithNoFile", file(sending(agreed)), stat, "interrupted"},
		{
			"ListsItsParent", file(sending(jsonMessage(`{"list":{"files":[{%s,"name":".."}]}}`, plain))), list,
			"interrupted",
		},
		{"SilentAtStat", file(staySilent), stat, "interrupted"},
		{"HugeFile", file(sending(announce(math.MaxInt64, math.MaxInt64))), read, "too_large"},
		{"LengthBeyondTheFile", file(sending(announce(1, math.MaxInt64))), read, "interrupted"},
		{"FileLongerThanAnnounced", file(sending(announce(10, 10), data, end, agreed)), read, "interrupted"},
		{"FileShorterThanAnnounced", file(sending(announce(2000, 2000), data, end, agreed)), read, "conflict"},
		{"SilentInMidFile", file(sending(announce(2000, 2000), data)), read, "interrupted"},
		{"EndlessTarWithinItsWindow", file(func(s *guest.Stream) {
			transfer := guest.NewTransfer(s, 0)
			defer transfer.Close()
			for err := transfer.SendReply(guest.Reply{}); err == nil; {
				_, err = transfer.Write(make([]byte, guest.MaxData))
			}
		}), pack, "too_large"},
		{"EndlessTarPastItsWindow", file(endlessly(agreed, data)), pack, "too_large interrupted"},
		{"EndlessEmptyData", file(endlessly(agreed, guest.Message{Kind: guest.KindData})), pack, "interrupted"},
		{
			"EndlessDataAcks", file(endlessly(agreed, guest.Message{Kind: guest.KindDataAck, Offset: math.MaxInt64})),
			write, "interrupted",
		},
		{"EndlessReplies", file(endlessly(agreed)), write, "interrupted"},
		{"NeverAcknowledgesAnUpload", file(sending(agreed)), write, "interrupted"},
		{"NeverReadsAnUpload", deafAfter(func(deafen func()) script {
			return script{file: func(s *guest.Stream) {
				deafen()
				sending(agreed)(s)
			}}
		}), write, "interrupted"},
	}
}
