package certs

import (
	"bytes"
	"context"
	"log"
	"log/slog"
)

// ServerLog returns the error log for an HTTP server that serves TLS. Failed
// handshakes are only for debugging, since every probe and port scan makes one.
func ServerLog(to *slog.Logger) *log.Logger { return log.New(serverLog{to}, "", 0) }

type serverLog struct{ log *slog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	level := slog.LevelWarn
	if bytes.HasPrefix(line, []byte("http: TLS handshake error")) {
		level = slog.LevelDebug
	}
	l.log.Log(context.Background(), level, string(bytes.TrimSpace(line)))
	return len(line), nil
}
