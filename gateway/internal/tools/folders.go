package tools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

// A model moves a folder as text, in its own calls. Only a server that its user runs, and gives a folder, copies files.
const (
	writtenFiles = 200
	folderFiles  = 50
	folderBytes  = 64 << 10
)

type writeFilesInput struct {
	sessionInput
	Files []fileInput `json:"files"`
}

func (t tools) writeFiles(ctx context.Context, in writeFilesInput) (mcp.Content, error) {
	if len(in.Files) == 0 || len(in.Files) > writtenFiles {
		return nil, fmt.Errorf("files must have from 1 to %d items", writtenFiles)
	}
	var lines []string
	for i, file := range in.Files {
		info, err := t.put(ctx, in.Session, file)
		if err != nil {
			return nil, fmt.Errorf("wrote the first %d files, and stopped at %q: %w", i, file.Path, err)
		}
		lines = append(lines, fmt.Sprintf("wrote %d bytes to %s", info.Size, info.Path))
	}
	return textf("%s", strings.Join(lines, "\n")), nil
}

func (t tools) readFolder(ctx context.Context, in findInput) (mcp.Content, error) {
	list, err := t.FindFiles(ctx, in.Session, in.folder(), in.query(folderFiles))
	if err != nil {
		return nil, err
	}
	var parts []string
	room := int64(folderBytes)
	for _, file := range list.Files {
		if file.Type != protocol.TypeFile {
			continue
		}
		text, err := t.wholeText(ctx, in.Session, file, room)
		if err != nil {
			parts = append(parts, fmt.Sprintf("--- %q, %d bytes, is left out: %v", file.Path, file.Size, err))
			continue
		}
		room -= int64(len(text))
		parts = append(parts, fmt.Sprintf("--- %q, %d bytes\n%s", file.Path, file.Size, text))
	}
	return page(parts, "no file matches", list.SkippedFiles, list.NextCursor), nil
}

func (t tools) wholeText(ctx context.Context, session string, file protocol.FileInfo, room int64) (string, error) {
	errNoRoom := errors.New("it does not fit; use read_file")
	if file.Size > room {
		return "", errNoRoom
	}
	data, size, err := t.fetch(ctx, session, file.Path, 0, room)
	switch {
	case err != nil:
		return "", err
	case size > room:
		return "", errNoRoom
	}
	data = decodeWhole(data)
	if bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("it is not text")
	}
	return strings.ToValidUTF8(string(data), "\uFFFD"), nil
}

// localFolder is the one folder of this computer that a model may copy from and to.
type localFolder struct {
	client *client.Client
	root   *os.Root
}

// AddLocalFolder offers tools that copy between sessions and root, which no path or link can lead them out of.
func AddLocalFolder(server *mcp.Server, c *client.Client, root *os.Root) {
	l := localFolder{c, root}
	changes := &mcp.ToolAnnotations{}
	where := fmt.Sprintf(" The user's folder is %q. Files of the same name are replaced.", root.Name())
	add(server, "upload_folder", changes, l.upload, "Copy what is in a folder of the user's into a session."+where)
	add(server, "download_folder", changes, l.download, "Copy what is in a session's folder to the user."+where)
}

type copyInput struct {
	pathInput
	Local   string   `json:"local_path" jsonschema:"relative to the user's folder; . is that folder"`
	Exclude []string `json:"exclude,omitempty" jsonschema:"globs of files and folders to leave out"`
	Ignored bool     `json:"include_ignored,omitempty" jsonschema:"also copy .git, and what .gitignore names"`
}

func (in copyInput) options() []client.FileOption {
	if in.Ignored {
		return []client.FileOption{client.Exclude(in.Exclude...)}
	}
	return []client.FileOption{client.Exclude(in.Exclude...), client.Gitignore()}
}

// name also takes an absolute path. The root refuses any that leads outside.
func (l localFolder) name(path string) string {
	if relative, err := filepath.Rel(l.root.Name(), path); err == nil && filepath.IsAbs(path) {
		return relative
	}
	return path
}

func (l localFolder) upload(ctx context.Context, in copyInput) (mcp.Content, error) {
	source, err := l.root.OpenRoot(l.name(in.Local) + "/.")
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if err := l.client.UploadRoot(ctx, in.Session, source, in.Path, in.options()...); err != nil {
		return nil, err
	}
	return textf("copied %q to %q in the session", in.Local, in.Path), nil
}

func (l localFolder) download(ctx context.Context, in copyInput) (mcp.Content, error) {
	err := l.client.DownloadUnder(ctx, in.Session, in.Path, l.root, l.name(in.Local), in.options()...)
	if err != nil {
		return nil, err
	}
	return textf("copied %q in the session to %q", in.Path, in.Local), nil
}
