//go:build linux

package main

import (
	"io"
	"log/slog"
	"time"
)

// newLogger returns a logger whose every record is one line, whatever its values hold.
func newLogger(to io.Writer, level, format string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // the settings allow only its names
	if format == "json" {
		return slog.New(slog.NewJSONHandler(to, &slog.HandlerOptions{Level: least}))
	}
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{
		Level: least,
		ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
			if attr.Key == slog.TimeKey && groups == nil {
				return slog.String(attr.Key, attr.Value.Time().Format(time.TimeOnly+".000"))
			}
			return attr
		},
	}))
}
