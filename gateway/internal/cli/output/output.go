// Package output prints for the berth program. No text from a server or a guest can act on the terminal.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"
)

// maxCellRunes keeps one long command or value from stretching a whole table.
const maxCellRunes = 60

// Printable spells out every character that could act on a terminal or reorder text.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Table aligns rows, the first of them the heading. Cells may hold any text.
func Table(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, text := range row {
			runes := []rune(Printable(text))
			switch {
			case len(runes) == 0:
				runes = []rune("-")
			case len(runes) > maxCellRunes && i > 0: // the first cell is an id, to be copied
				runes = append(runes[:maxCellRunes-1], '…')
			}
			cells[i] = string(runes)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// JSON prints value indented.
func JSON(w io.Writer, value any) error { return printJSON(w, value, "  ") }

// JSONLine prints value on one line.
func JSONLine(w io.Writer, value any) error { return printJSON(w, value, "") }

// printJSON also escapes the control characters that JSON lets through.
func printJSON(w io.Writer, value any, indent string) error {
	var data, out strings.Builder
	encoder := json.NewEncoder(&data)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	for _, r := range data.String() {
		if r != '\n' && unicode.IsControl(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// Notef tells the user something in one line, whatever the arguments hold.
func Notef(w io.Writer, format string, args ...any) {
	words := strings.Fields(fmt.Sprintf(format, args...))
	fmt.Fprintln(w, "berth:", Printable(strings.Join(words, " ")))
}

// Result prints value as JSON for a script, or else the lines for a person.
func Result(w io.Writer, asJSON bool, value any, lines ...string) error {
	if asJSON {
		return JSON(w, value)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(w, Printable(line)); err != nil {
			return err
		}
	}
	return nil
}

// IsTerminal reports whether w is one that a person is looking at.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Progress rewrites one line of a terminal each second, until stop erases it. Scripts see nothing.
func Progress(w io.Writer, describe func(elapsed time.Duration) string) (stop func()) {
	if !IsTerminal(w) {
		return func() {}
	}
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		began := time.Now()
		width := 0
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				line := Printable(describe(time.Since(began)))
				width = max(width, len(line))
				fmt.Fprintf(w, "\r%-*s", width, line)
			case <-stopped:
				if width > 0 {
					fmt.Fprintf(w, "\r%*s\r", width, "")
				}
				return
			}
		}
	})
	return func() {
		close(stopped)
		showing.Wait()
	}
}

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
