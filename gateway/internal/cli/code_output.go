package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/cli/output"
	"github.com/berth-sh/berth/protocol"
)

// cellPrinter is a cell's standard output, on which its results are printed too.
type cellPrinter struct {
	out          io.Writer
	folder, cell string // where pictures go, and the start of their names

	midLine  bool
	pictures int
	unsaved  error // of the last picture that could not be saved, which is no reason to stop the cell
}

func (p *cellPrinter) Write(data []byte) (int, error) {
	if len(data) > 0 {
		p.midLine = data[len(data)-1] != '\n'
	}
	return p.out.Write(data)
}

// printResult prints a result on lines of its own.
func (p *cellPrinter) printResult(result protocol.CellResult) error {
	line := result.Summary()
	if content, extension := picture(result); content != nil {
		p.pictures++
		path := filepath.Join(p.folder, fmt.Sprintf("%s-%d.%s", p.cell, p.pictures, extension))
		if err := saveNew(path, content); err != nil {
			p.unsaved = fmt.Errorf("save a picture: %w", err)
		} else {
			line = path
		}
	}
	if p.midLine {
		line = "\n" + line
	}
	_, err := fmt.Fprintln(p, strings.TrimSuffix(line, "\n"))
	return err
}

// picture returns the content of a file for a result, or nil if it is no picture.
func picture(result protocol.CellResult) (content []byte, extension string) {
	for _, kind := range [][2]string{
		{protocol.MIMEPNG, "png"}, {protocol.MIMEJPEG, "jpg"}, {"image/gif", "gif"}, {"image/webp", "webp"},
		{"application/pdf", "pdf"},
	} {
		if content := result.Bytes(kind[0]); content != nil {
			return content, kind[1]
		}
	}
	if svg := result.Text("image/svg+xml"); svg != "" {
		return []byte(svg), "svg"
	}
	return nil, ""
}

// saveNew replaces nothing, and leaves no part of a file.
func saveNew(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}

// explainCell prints a cell's error, and what else its output does not show.
func explainCell(stderr io.Writer, e *protocol.Execution) {
	if e.Error != nil {
		fmt.Fprintln(stderr, e.Error.Report())
	}
	if e.Restarted {
		output.Notef(stderr, "context %s had lost its variables before this cell", e.Context)
	}
	if e.KernelEnded {
		output.Notef(stderr, "the kernel ended, so context %s has lost its variables", e.Context)
	}
	if e.Truncated {
		output.Notef(stderr, "some of the cell's output or results are left out")
	}
}
