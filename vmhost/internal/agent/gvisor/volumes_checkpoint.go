//go:build linux

package gvisor

import (
	"archive/tar"
	"bufio"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"sort"
	"strings"

	"github.com/berth-sh/berth/vmhost/internal/ext4"
)

// tmpfsCheckpoint is the files in which gVisor saves one tmpfs. They are read as they lie, and not restored,
// because a tmpfs does not tell a process where its holes are.
type tmpfsCheckpoint struct {
	// tar lists the files. A regular one holds its size, and which ranges of the tmpfs's memory are its data.
	tar io.Reader
	// metadata says which ranges of that memory are in pages, one after another. The others are zeros.
	metadata io.Reader
	pages    io.ReaderAt
}

var errCheckpointFormat = errors.New("it is not in the form that this gVisor is known to write")

// read returns the tmpfs's root, unless that has more than maxBytes of data.
func (c tmpfsCheckpoint) read(maxBytes int64) (*ext4.File, error) {
	saved, err := readSavedPages(c.metadata)
	if err != nil {
		return nil, err
	}
	t := tmpfsTree{
		archive: tar.NewReader(bufio.NewReaderSize(c.tar, 256<<10)), pages: c.pages, saved: saved,
		byPath: map[string]*ext4.File{}, pagesLeft: maxBytes / ext4.BlockSize,
	}
	for {
		header, err := t.archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if err := t.add(header); err != nil {
			return nil, fmt.Errorf("%.200q: %w", header.Name, err)
		}
	}
	for _, f := range t.byPath {
		slices.SortFunc(f.Entries, func(a, b ext4.Entry) int { return strings.Compare(a.Name, b.Name) })
	}
	if t.byPath["."] == nil {
		return nil, errCheckpointFormat
	}
	return t.byPath["."], nil
}

type tmpfsTree struct {
	archive *tar.Reader
	pages   io.ReaderAt
	saved   []ext4.Run // from pages of the memory to those of the file of pages

	byPath    map[string]*ext4.File
	pagesLeft int64
}

func (t *tmpfsTree) add(header *tar.Header) error {
	f, err := t.describe(header)
	if err != nil {
		return err
	}
	name := path.Clean(header.Name)
	t.byPath[name] = f
	if name == "." {
		return nil
	}
	parent := t.byPath[path.Dir(name)]
	if parent == nil {
		return errCheckpointFormat
	}
	parent.Entries = append(parent.Entries, ext4.Entry{Name: path.Base(name), File: f})
	return nil
}

func (t *tmpfsTree) describe(header *tar.Header) (*ext4.File, error) {
	if header.Typeflag == tar.TypeLink {
		linked := t.byPath[path.Clean(header.Linkname)]
		if linked == nil || linked.Type() == ext4.TypeDir {
			return nil, errCheckpointFormat
		}
		return linked, nil
	}
	attributes, err := attributesOf(header)
	if err != nil {
		return nil, err
	}
	f := &ext4.File{
		Mode: uint16(header.Mode & 0o7777), UID: uint32(header.Uid), GID: uint32(header.Gid),
		Modified: header.ModTime, Attributes: attributes,
		Target: header.Linkname, Major: uint32(header.Devmajor), Minor: uint32(header.Devminor),
	}
	for fileType, tarType := range tarTypes {
		if tarType == header.Typeflag {
			f.Mode |= fileType
		}
	}
	switch f.Type() {
	case 0:
		return nil, errCheckpointFormat
	case ext4.TypeRegular:
		return f, t.readRanges(f)
	}
	return f, nil
}

func attributesOf(header *tar.Header) (attributes map[string]string, _ error) {
	for key, value := range header.PAXRecords {
		name, found := strings.CutPrefix(key, "SCHILY.xattr.")
		if !found {
			continue
		}
		if name == ext4.AccessACL || name == ext4.DefaultACL {
			acl, err := base64.RawStdEncoding.DecodeString(value)
			if err != nil {
				return nil, err
			}
			value = string(acl)
		}
		if attributes == nil {
			attributes = map[string]string{}
		}
		attributes[name] = value
	}
	return attributes, nil
}

// readRanges reads a size, and then the start, the end and the place in memory of each range of data.
func (t *tmpfsTree) readRanges(f *ext4.File) error {
	const rangeSize = 3 * 8
	raw, err := io.ReadAll(t.archive)
	if err != nil {
		return err
	}
	if len(raw)%rangeSize != 8 {
		return errCheckpointFormat
	}
	f.Size = int64(binary.LittleEndian.Uint64(raw))
	f.Source = t.pages
	page := func(field []byte) int64 { return int64(binary.LittleEndian.Uint64(field) / ext4.BlockSize) }
	filePages := int64((uint64(f.Size) + ext4.BlockSize - 1) / ext4.BlockSize)
	var done int64
	for r := range slices.Chunk(raw[8:], rangeSize) {
		start, end := page(r), page(r[8:])
		if start < done || end < start {
			return errCheckpointFormat
		}
		done = end
		t.addRuns(f, start, page(r[16:]), min(end, filePages)-start)
	}
	if f.Size < 0 || t.pagesLeft < 0 {
		return errCheckpointFormat
	}
	return nil
}

// addRuns gives a file, from a block on, those of count pages of the memory that were saved.
func (t *tmpfsTree) addRuns(f *ext4.File, block, memory, count int64) {
	first := sort.Search(len(t.saved), func(i int) bool { return t.saved[i].Block+t.saved[i].Count > memory })
	for _, saved := range t.saved[first:] {
		start := max(memory, saved.Block)
		end := min(memory+count, saved.Block+saved.Count)
		if start >= end {
			return
		}
		run := ext4.Run{Block: block + start - memory, At: saved.At + start - saved.Block, Count: end - start}
		f.Runs = append(f.Runs, run)
		t.pagesLeft -= run.Count
	}
}

// readSavedPages reads a length and a MemoryFileMetadataProto, of gVisor's package pgalloc.
func readSavedPages(metadata io.Reader) (saved []ext4.Run, _ error) {
	const versionField, rangesField = 1, 3
	const startField, endField, committedField = 1, 2, 5
	raw, err := io.ReadAll(metadata)
	if err != nil {
		return nil, err
	}
	if len(raw) < 8 || binary.LittleEndian.Uint64(raw) != uint64(len(raw)-8) {
		return nil, errCheckpointFormat
	}
	file, ok := decodeMessage(raw[8:])
	if !ok || file.numbers[versionField] != 1 {
		return nil, errCheckpointFormat
	}
	var at int64
	for _, encoded := range file.messages[rangesField] {
		r, ok := decodeMessage(encoded)
		start := int64(r.numbers[startField] / ext4.BlockSize)
		end := int64(r.numbers[endField] / ext4.BlockSize)
		if !ok || end <= start {
			return nil, errCheckpointFormat
		}
		if r.numbers[committedField] != 0 {
			saved = append(saved, ext4.Run{Block: start, At: at, Count: end - start})
			at += end - start
		}
	}
	return saved, nil
}

// message is a protocol buffer that has only integers and messages, by field. The library for those would add
// megabytes to a program that every session maps.
type message struct {
	numbers  map[uint64]uint64
	messages map[uint64][][]byte
}

func decodeMessage(raw []byte) (_ message, ok bool) {
	const integer, delimited = 0, 2
	m := message{numbers: map[uint64]uint64{}, messages: map[uint64][][]byte{}}
	for len(raw) > 0 {
		key, keySize := binary.Uvarint(raw)
		if keySize <= 0 {
			return m, false
		}
		value, valueSize := binary.Uvarint(raw[keySize:])
		if valueSize <= 0 {
			return m, false
		}
		raw = raw[keySize+valueSize:]
		field, kind := key>>3, key&7
		switch {
		case kind == integer:
			m.numbers[field] = value
		case kind == delimited && value <= uint64(len(raw)):
			m.messages[field] = append(m.messages[field], raw[:value])
			raw = raw[value:]
		default:
			return m, false
		}
	}
	return m, true
}
