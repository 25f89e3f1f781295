//go:build linux

package api

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

type fileReader func(*request, *guest.File) error

// fileReaders take from a request what each operation has besides a path, a user, sudo and within.
var fileReaders = map[guest.FileOp][]fileReader{
	guest.OpStat:   {readWithVersion, readWithDetails},
	guest.OpRead:   {readWithVersion},
	guest.OpList:   {readRecursive, readDepth, readPage, readWithDetails},
	guest.OpFind:   {readGlobs, readFilter, readPage, readWithDetails},
	guest.OpSearch: {readSearch, readGlobs, readFilter, readPage},
	guest.OpPack:   {readFilter},
	guest.OpMkdir:  {readMode, readWithDetails},
	guest.OpWrite:  {readMode, readCondition, readAttributes},
	guest.OpEdit:   {readCondition},
	guest.OpMove:   {readTo, refuseCondition, readWithDetails},
	guest.OpRemove: {readRecursive, refuseCondition},
	guest.OpUnpack: {refuseCondition},
}

// readFile returns what the request asks of the guest.
func (r *request) readFile(op guest.FileOp) (guest.File, error) {
	query := r.URL.Query()
	file := guest.File{Op: op, Path: query.Get("path"), User: query.Get("user")}
	if err := protocol.CheckPath("path", file.Path); err != nil {
		return file, err
	}
	if err := readWithin(r, &file); err != nil {
		return file, err
	}
	if err := readSudo(r, &file); err != nil {
		return file, err
	}
	for _, read := range fileReaders[op] {
		if err := read(r, &file); err != nil {
			return file, err
		}
	}
	// The link to the guest would change other bytes, and so name another file.
	names := slices.Concat([]string{file.Path, file.To, file.Within}, file.Globs, file.Exclude)
	if !utf8.ValidString(strings.Join(names, "/")) {
		return file, protocol.ErrInvalidRequest.Errorf(
			"a path must be UTF-8; reach other names with a command, or in their folder's archive")
	}
	return file, nil
}

func readTo(r *request, file *guest.File) error {
	file.To = r.URL.Query().Get("to")
	return protocol.CheckPath("to", file.To)
}

func readWithVersion(r *request, file *guest.File) (err error) {
	file.WithVersion, err = r.flag("version")
	return err
}

func readWithin(r *request, file *guest.File) error {
	if !r.URL.Query().Has("within") {
		return nil
	}
	file.Within = r.URL.Query().Get("within")
	if !strings.HasPrefix(file.Within, "/") {
		return protocol.ErrInvalidRequest.Errorf("within must be an absolute path")
	}
	return protocol.CheckPath("within", file.Within)
}

func readSudo(r *request, file *guest.File) (err error) {
	file.Sudo, err = r.flag("sudo")
	return err
}

func readWithDetails(r *request, file *guest.File) (err error) {
	file.WithDetails, err = r.flag("details")
	return err
}

func readAttributes(r *request, file *guest.File) (err error) {
	file.Attributes, err = protocol.ParseAttributeChange(r.URL.Query())
	return err
}

func readRecursive(r *request, file *guest.File) (err error) {
	file.Recursive, err = r.flag("recursive")
	return err
}

func readDepth(r *request, file *guest.File) error {
	depth, err := r.number("depth", math.MaxInt32)
	if err != nil || depth < 1 || depth > 1 && r.URL.Query().Get("depth") != "" && !file.Recursive {
		return protocol.ErrInvalidRequest.Errorf("depth must be a whole number from 1 up, and needs recursive=true")
	}
	file.Depth = int(min(depth, math.MaxInt32))
	return nil
}

func readPage(r *request, file *guest.File) (err error) {
	file.Cursor = r.URL.Query().Get("cursor")
	most := int64(protocol.MaxListedFiles)
	if file.Op == guest.OpSearch {
		most = protocol.MaxMatches
	}
	if r.URL.Query().Get("limit") != "" {
		file.Count, err = r.pageSize(0, most)
	}
	return err
}

func readGlobs(r *request, file *guest.File) error {
	file.Globs = r.URL.Query()["glob"]
	_, err := filetree.ParseGlobs("glob", file.Globs)
	return err
}

func readFilter(r *request, file *guest.File) (err error) {
	file.Exclude = r.URL.Query()["exclude"]
	if _, err := filetree.ParseGlobs("exclude", file.Exclude); err != nil {
		return err
	}
	file.Gitignore = file.Op != guest.OpPack
	if r.URL.Query().Get("gitignore") != "" {
		file.Gitignore, err = r.flag("gitignore")
	}
	return err
}

func readSearch(r *request, file *guest.File) error {
	regex, regexErr := r.flag("regex")
	ignoreCase, caseErr := r.flag("ignore_case")
	context, contextErr := r.number("context", 0)
	file.Search = guest.Search{
		Pattern: r.URL.Query().Get("pattern"), Regex: regex, IgnoreCase: ignoreCase, Context: int(context),
	}
	_, err := file.Search.Compile()
	return errors.Join(regexErr, caseErr, contextErr, err)
}

func readMode(r *request, file *guest.File) error {
	text := r.URL.Query().Get("mode")
	if text == "" {
		return nil
	}
	mode, err := strconv.ParseUint(text, 8, 32)
	if err != nil || mode > protocol.MaxModeBits {
		return protocol.ErrInvalidRequest.Errorf("mode must be in octal from 0 to 7777, such as 644, not %.40q", text)
	}
	file.Mode = new(uint32(mode))
	return nil
}

// readCondition refuses one that it does not understand, such as an empty one: the write would go ahead without it.
func readCondition(r *request, file *guest.File) error {
	match, noneMatch := r.Header.Values("If-Match"), r.Header.Values("If-None-Match")
	// A proxy that compresses a download marks its ETag as weak.
	file.IfVersion = strings.Trim(strings.TrimPrefix(strings.Join(match, ","), "W/"), `"`)
	file.IfAbsent = noneMatch != nil
	switch {
	case match != nil && !protocol.ValidFileVersion(file.IfVersion):
		return protocol.ErrInvalidRequest.Errorf("If-Match must be one version: the file's SHA-256 in lower-case hex")
	case file.IfAbsent && (match != nil || file.Op != guest.OpWrite || !slices.Equal(noneMatch, []string{"*"})):
		return protocol.ErrInvalidRequest.Errorf("If-None-Match must be *, on an upload that has no If-Match")
	}
	return nil
}

func refuseCondition(r *request, _ *guest.File) error {
	if r.Header.Values("If-Match") != nil || r.Header.Values("If-None-Match") != nil {
		return protocol.ErrInvalidRequest.Errorf("only the upload or the edit of a file takes a condition")
	}
	return nil
}
