package frontend

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestOnlyAnUnfinishedUploadFailsOnceStopped(t *testing.T) {
	for read, want := range map[int64]error{2: io.ErrClosedPipe, 100: io.EOF} {
		body := &Upload{
			from: strings.NewReader("whole"), control: http.NewResponseController(httptest.NewRecorder()),
		}
		_, _ = io.CopyN(io.Discard, body, read)
		if body.Stop() {
			t.Errorf("after up to %d bytes, the caller is said to have failed", read)
		}
		if _, err := body.Read(make([]byte, 1)); !errors.Is(err, want) {
			t.Errorf("after up to %d bytes, the next read gives %v, want %v", read, err, want)
		}
	}
}
