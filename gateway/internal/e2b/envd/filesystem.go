package envd

import (
	"cmp"
	"context"
	"errors"
	"math"
	"path"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

type pathRequest struct {
	Path string `json:"path"`
}

type listRequest struct {
	Path  string `json:"path"`
	Depth uint32 `json:"depth"`
}

type moveRequest struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
}

type oneEntry struct {
	Entry *entry `json:"entry"`
}

type entryList struct {
	Entries []*entry `json:"entries"`
}

func answerEntry(file *protocol.FileInfo, err error) (*oneEntry, error) {
	if err != nil {
		return nil, err
	}
	return &oneEntry{entryOf(file)}, nil
}

// orHome is [fromHome] for a call that only looks, to which an empty path is the home itself.
func orHome(path string) string { return cmp.Or(fromHome(path), "~") }

func stat(ctx context.Context, c *call, in *pathRequest) (*oneEntry, error) {
	return answerEntry(c.files().Stat(ctx, orHome(in.Path)))
}

func listFolder(ctx context.Context, c *call, in *listRequest) (*entryList, error) {
	files, err := c.files().List(ctx, orHome(in.Path), int(min(in.Depth, math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	list := &entryList{Entries: make([]*entry, len(files))}
	for i := range files {
		list.Entries[i] = entryOf(&files[i])
	}
	return list, nil
}

// makeFolder refuses one that exists, which is how the SDKs learn that they have made none.
func makeFolder(ctx context.Context, c *call, in *pathRequest) (*oneEntry, error) {
	existing, err := c.files().Stat(ctx, fromHome(in.Path))
	switch {
	case errors.Is(err, protocol.ErrFileNotFound):
		return answerEntry(c.files().MakeFolder(ctx, fromHome(in.Path)))
	case err != nil:
		return nil, err
	case entryOf(existing).Type == typeFolder:
		return nil, protocol.ErrFileExists.Errorf("the folder %q exists", existing.Path)
	}
	return nil, protocol.ErrNotAFolder.Errorf("%q exists, and is not a folder", existing.Path)
}

// move makes the destination's missing folders, but only for a source that exists.
func move(ctx context.Context, c *call, in *moveRequest) (*oneEntry, error) {
	files, from, to := c.files(), fromHome(in.Source), fromHome(in.Destination)
	moved, err := files.Move(ctx, from, to)
	if !errors.Is(err, protocol.ErrFileNotFound) {
		return answerEntry(moved, err)
	}
	if _, err := files.Stat(ctx, from); err != nil {
		return nil, err
	}
	folder, _ := path.Split(strings.TrimRight(to, "/"))
	if _, err := files.MakeFolder(ctx, folder); err != nil {
		return nil, err
	}
	return answerEntry(files.Move(ctx, from, to))
}

func remove(ctx context.Context, c *call, in *pathRequest) (*none, error) {
	return &none{}, c.files().RemoveAll(ctx, fromHome(in.Path))
}
