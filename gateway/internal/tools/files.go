package tools

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
)

const (
	readBytes   = 32 << 10
	imageBytes  = 2 << 20
	listedFiles = 200
)

type pathInput struct {
	sessionInput
	Path string `json:"path" jsonschema:"absolute, or relative to /workspace"`
}

type readInput struct {
	pathInput
	Offset int64 `json:"offset,omitempty" jsonschema:"the byte to start at; a negative one counts from the end"`
}

type writeInput struct {
	pathInput
	Content    string `json:"content" jsonschema:"all of the file's text"`
	Executable bool   `json:"executable,omitempty" jsonschema:"give it the mode 755"`
}

func (t tools) fetch(ctx context.Context, in pathInput, offset, most int64) (data []byte, size int64, err error) {
	file, size, err := t.ReadFile(ctx, in.Session, in.Path, offset, most)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	data, err = io.ReadAll(io.LimitReader(file, most))
	return data, size, err
}

func (t tools) read(ctx context.Context, in readInput) (mcp.Content, error) {
	data, size, err := t.fetch(ctx, in.pathInput, in.Offset, readBytes)
	if err != nil {
		return nil, err
	}
	kind := http.DetectContentType(data)
	isImage := slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind)
	if in.Offset == 0 && size <= imageBytes && isImage {
		data, _, err = t.fetch(ctx, in.pathInput, 0, imageBytes)
		return &mcp.ImageContent{Data: data, MIMEType: kind}, err
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("that is not text, nor an image of up to %d bytes: "+
			"it is %s, of %d bytes; look at it with a command", imageBytes, kind, size)
	}
	start := in.Offset
	if start < 0 {
		start = max(0, size+start)
	}
	if start+int64(len(data)) >= size {
		return textf("%s", strings.ToValidUTF8(string(data), "\uFFFD")), nil
	}
	// The next part starts with a whole character.
	for cut := len(data) - 1; cut > 0 && cut > len(data)-utf8.UTFMax; cut-- {
		if utf8.RuneStart(data[cut]) && !utf8.FullRune(data[cut:]) {
			data = data[:cut]
			break
		}
	}
	return textf("%s\n[the file has %d bytes; read on with offset %d]",
		strings.ToValidUTF8(string(data), "\uFFFD"), size, start+int64(len(data))), nil
}

func (t tools) write(ctx context.Context, in writeInput) (mcp.Content, error) {
	var mode fs.FileMode
	if in.Executable {
		mode = 0o755
	}
	info, err := t.WriteFile(ctx, in.Session, in.Path, []byte(in.Content), mode)
	if err != nil {
		return nil, err
	}
	return textf("wrote %d bytes to %s", info.Size, info.Path), nil
}

func (t tools) files(ctx context.Context, in pathInput) (mcp.Content, error) {
	list, err := t.ListFolder(ctx, in.Session, in.Path)
	if err != nil {
		return nil, err
	}
	var lines []string
	for _, file := range list.Files[:min(len(list.Files), listedFiles)] {
		line := fmt.Sprintf("%q %s", file.Name, file.Type)
		if file.Type == protocol.TypeFile {
			line = fmt.Sprintf("%q %d bytes", file.Name, file.Size)
		}
		lines = append(lines, line)
	}
	if len(list.Files) > listedFiles || list.NextCursor != "" {
		lines = append(lines, "[more are left out; use find or ls]")
	}
	return textf("%s", cmp.Or(strings.Join(lines, "\n"), "the folder is empty")), nil
}
