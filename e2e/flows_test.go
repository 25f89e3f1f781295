package e2e

import (
	"bytes"
	"context"
	"crypto/md5"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

// flow is a connection or a transfer that keeps moving numbered bytes, and checks each. Nothing in it tries again.
type flow struct {
	name  string
	moved atomic.Int64
	stop  context.CancelFunc
	// last ends what is open, and checks the whole.
	last func(t *testing.T)

	ended   chan struct{}
	failure error // set before the channel is closed
}

// startFlow calls move with one piece after another, and returns once some have moved.
// The caller sees to it that a move ends with the test's context.
func startFlow(t *testing.T, name string, move func(piece []byte) error) *flow {
	t.Helper()
	const pieceBytes, pace = 1000, 50 * time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	f := &flow{name: name, stop: stop, ended: make(chan struct{})}
	go func() {
		defer close(f.ended)
		for ; ctx.Err() == nil; time.Sleep(pace) {
			f.failure = move(NumberedBytes(f.moved.Load(), pieceBytes))
			if f.failure != nil {
				return
			}
			f.moved.Add(pieceBytes)
		}
	}()
	t.Cleanup(func() { <-f.ended })
	f.awaitProgress(t)
	return f
}

func (f *flow) hasEnded() bool {
	select {
	case <-f.ended:
		return true
	default:
		return false
	}
}

// awaitProgress returns once a piece has moved that was begun after the call.
func (f *flow) awaitProgress(t *testing.T) {
	t.Helper()
	for range 2 {
		before := f.moved.Load()
		Eventually(t, f.name+" moves on", func() bool { return f.moved.Load() > before || f.hasEnded() })
	}
	if f.hasEnded() {
		t.Fatalf("%s was cut after %d bytes: %v", f.name, f.moved.Load(), f.failure)
	}
}

func (f *flow) finish(t *testing.T) {
	t.Helper()
	f.stop()
	Eventually(t, f.name+" has moved its last piece", f.hasEnded)
	if f.failure != nil {
		t.Fatalf("%s was cut after %d bytes: %v", f.name, f.moved.Load(), f.failure)
	}
	f.last(t)
}

func readSame(r io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil {
		return err
	}
	if !bytes.Equal(got, want) {
		return fmt.Errorf("the bytes from %.20q on came as %.200q", want, got)
	}
	return nil
}

// startStreamsApp starts what previews and forwards connect to.
func startStreamsApp(t *testing.T, b Box) {
	t.Helper()
	app, err := os.ReadFile("testdata/streams_app.py")
	Must(t, err)
	b.AwaitOutput(t, b.Begin(t, Job{Argv: []string{"python3", "-ISc", string(app)}, Background: true}), "listening")
}

func forwardFlow(t *testing.T, b Box) *flow { return portFlow(t, b, "a forward", 8001) }

// outboundFlow goes on from the guest to the outside's greeter, and back.
func outboundFlow(t *testing.T, b Box) *flow {
	return portFlow(t, b, "a connection to the outside", 8002)
}

func portFlow(t *testing.T, b Box, name string, port int) *flow {
	t.Helper()
	conn, err := b.Client.DialPort(t.Context(), b.ID, port)
	Must(t, err)
	context.AfterFunc(t.Context(), func() { _ = conn.Close() })
	f := startFlow(t, name, func(piece []byte) error {
		if _, err := conn.Write(piece); err != nil {
			return err
		}
		return readSame(conn, piece)
	})
	f.last = func(t *testing.T) { Must(t, conn.Close()) }
	return f
}

func previewFlow(t *testing.T, b Box) *flow {
	t.Helper()
	preview, err := b.Client.CreatePreview(Bounded(t), b.ID, protocol.PreviewRequest{Port: 8000})
	Must(t, err)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, preview.URL, nil)
	Must(t, err)
	// A preview's name is under localhost, which not every resolver knows.
	transport := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.TrimPrefix(b.URL, "http://"))
	}}
	response, err := transport.RoundTrip(request)
	Must(t, err)
	f := startFlow(t, "a preview", func(piece []byte) error { return readSame(response.Body, piece) })
	f.last = func(t *testing.T) { Must(t, response.Body.Close()) }
	return f
}

func uploadFlow(t *testing.T, b Box, path string) *flow {
	t.Helper()
	content, sender := io.Pipe()
	answered := make(chan error, 1)
	go func() {
		err := Failure(b.Client.WriteFile(t.Context(), b.ID, path, content))
		content.CloseWithError(err)
		answered <- err
	}()
	f := startFlow(t, "an upload", func(piece []byte) error { return Failure(sender.Write(piece)) })
	f.last = func(t *testing.T) {
		Must(t, sender.Close())
		Must(t, <-answered)
		b.Want(t, "md5sum <"+path, fmt.Sprintf("%x  -", md5.Sum(NumberedBytes(0, int(f.moved.Load())))))
	}
	return f
}

// downloadBytes is more than the buffers on a download's way hold, so that the guest is still sending.
const downloadBytes = 24 << 20

// downloadFlow reads a file of that many numbered bytes.
func downloadFlow(t *testing.T, b Box, path string) *flow {
	t.Helper()
	file, err := b.Client.ReadFile(t.Context(), b.ID, path)
	Must(t, err)
	f := startFlow(t, "a download", func(piece []byte) error { return readSame(file, piece) })
	f.last = func(t *testing.T) {
		moved := f.moved.Load()
		if rest := ReadWhole(t, file, nil); rest != string(NumberedBytes(moved, downloadBytes-int(moved))) {
			t.Errorf("after %d bytes of the download came %d that differ from the file's", moved, len(rest))
		}
	}
	return f
}
