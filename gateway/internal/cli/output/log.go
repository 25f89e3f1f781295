package output

import (
	"fmt"
	"io"
	"log/slog"
	"time"
)

// NewLogger returns a logger whose every record is one line, and has been through redact.
func NewLogger(to io.Writer, level, format string, redact func(string) string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // the settings allow only its names
	options := &slog.HandlerOptions{Level: least, ReplaceAttr: func(groups []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey && groups == nil && attr.Value.Kind() == slog.KindTime && format != "json" {
			return slog.String(attr.Key, attr.Value.Time().Format(time.TimeOnly+".000"))
		}
		var text string
		switch value := attr.Value.Any().(type) {
		case slog.Level, time.Time, time.Duration, bool, int64, uint64, float64:
			return attr
		case []byte:
			text = string(value)
		default:
			text = fmt.Sprintf("%+v", value)
		}
		if masked := redact(text); masked != text {
			return slog.String(attr.Key, masked)
		}
		return attr
	}}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(to, options))
	}
	return slog.New(slog.NewTextHandler(to, options))
}
