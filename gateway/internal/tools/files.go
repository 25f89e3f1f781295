package tools

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

const (
	readBytes  = 32 << 10
	imageBytes = 2 << 20
	// versionedBytes is the size up to which a read from the start also takes in the rest, for the file's version.
	versionedBytes = imageBytes
)

// imageTypes are those that models can look at.
var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

type pathInput struct {
	sessionInput
	Path string `json:"path" jsonschema:"absolute, relative to /workspace, or starting with ~/"`
}

type readInput struct {
	pathInput
	Offset int64 `json:"offset,omitempty" jsonschema:"the byte to start at; a negative one counts from the end"`
}

type fileInput struct {
	Path       string `json:"path" jsonschema:"absolute, relative to /workspace, or starting with ~/"`
	Content    string `json:"content" jsonschema:"all of the file's text"`
	Executable bool   `json:"executable,omitempty" jsonschema:"give it the mode 755"`
	versionInput
	IfAbsent bool `json:"if_absent,omitempty" jsonschema:"fail if the file exists"`
}

type versionInput struct {
	IfVersion string `json:"if_version,omitempty" jsonschema:"fail if the file has changed since it had this version"`
}

type writeInput struct {
	sessionInput
	fileInput
}

type editInput struct {
	pathInput
	Old string `json:"old" jsonschema:"the text to replace, with enough around it to occur only once"`
	New string `json:"new" jsonschema:"what takes its place"`
	versionInput
}

func (t tools) fetch(ctx context.Context, id, path string, offset, most int64) (data []byte, size int64, err error) {
	file, size, err := t.ReadFile(ctx, id, path, offset, most)
	if err != nil {
		return nil, 0, err
	}
	defer file.Close()
	if size > versionedBytes {
		most = min(most, readBytes)
	}
	data, err = io.ReadAll(io.LimitReader(file, most))
	if size < 0 && int64(len(data)) < most { // a proxy has dropped the length
		size = int64(len(data))
	}
	return data, size, err
}

func (t tools) read(ctx context.Context, in readInput) ([]mcp.Content, error) {
	most := int64(readBytes)
	if in.Offset == 0 {
		most = versionedBytes
	}
	data, size, err := t.fetch(ctx, in.Session, in.Path, in.Offset, most)
	if err != nil {
		return nil, err
	}
	if in.Offset != 0 || int64(len(data)) != size {
		part, err := describePart(data[:min(len(data), readBytes)], in.Offset, size)
		return []mcp.Content{part}, err
	}
	kind := http.DetectContentType(data)
	if slices.Contains(imageTypes, kind) {
		return []mcp.Content{&mcp.ImageContent{Data: data, MIMEType: kind}}, nil
	}
	version := textf("[version %x]", sha256.Sum256(data))
	if size <= readBytes {
		data = decodeWhole(data)
		size = int64(len(data))
	} else {
		data = data[:readBytes]
	}
	part, err := describePart(data, 0, size)
	return []mcp.Content{part, version}, err
}

// decodeWhole turns UTF-16 into text. UTF-8 keeps its byte-order mark, so that the file can be written back as it was.
func decodeWhole(data []byte) []byte {
	if bytes.IndexByte(data, 0) < 0 {
		return data
	}
	return text.Decode(data)
}

// describePart shows data, which is from offset in a file of that size.
func describePart(data []byte, offset, size int64) (mcp.Content, error) {
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("that is not text, nor an image of up to %d bytes: "+
			"it is %s, of %d bytes; look at it with a command", imageBytes, http.DetectContentType(data), size)
	}
	start := offset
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

func (t tools) put(ctx context.Context, session string, file fileInput) (*protocol.FileInfo, error) {
	how := protocol.FileWrite{IfVersion: file.IfVersion, IfAbsent: file.IfAbsent}
	if file.Executable {
		how.Mode = 0o755
	}
	return t.WriteFile(ctx, session, file.Path, []byte(file.Content), how)
}

func (t tools) write(ctx context.Context, in writeInput) (mcp.Content, error) {
	info, err := t.put(ctx, in.Session, in.fileInput)
	if err != nil {
		return nil, err
	}
	return textf("wrote %d bytes to %s\n[version %s]", info.Size, info.Path, info.Version), nil
}

func (t tools) edit(ctx context.Context, in editInput) (mcp.Content, error) {
	info, err := t.EditFile(ctx, in.Session, in.Path, protocol.FileEdit{Old: in.Old, New: in.New}, in.IfVersion)
	if err != nil {
		return nil, err
	}
	return textf("edited %s, which now has %d bytes\n[version %s]", info.Path, info.Size, info.Version), nil
}
