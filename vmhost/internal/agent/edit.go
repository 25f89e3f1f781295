//go:build linux

package agent

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// edit needs both lists of the policy, since whether a text matches tells what the file holds.
// Its data is the old text, then the new.
func (r fileRequest) edit() (guest.Reply, error) {
	h, err := resolveIn(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer h.Close()
	if err := r.exportable.check(h.real); err != nil {
		return guest.Reply{}, err
	}
	e, err := locate(r.writable, h.real)
	if err != nil {
		return guest.Reply{}, err
	}
	defer e.Close()
	if err := r.transfer.SendReply(guest.Reply{}); err != nil {
		return guest.Reply{}, err
	}
	texts, err := io.ReadAll(r.transfer)
	if err != nil {
		return guest.Reply{}, err
	}
	defer r.locks.lock(e)()
	return r.applyEdit(e, protocol.FileEdit{Old: string(texts[:r.OldBytes]), New: string(texts[r.OldBytes:])})
}

// applyEdit needs the file's lock. It holds only a window of the file in memory.
func (r fileRequest) applyEdit(e entry, edit protocol.FileEdit) (guest.Reply, error) {
	if _, err := e.replaceable(); err != nil {
		return guest.Reply{}, err
	}
	content, err := filetree.Open(e.Root, e.name)
	if err != nil {
		return guest.Reply{}, err
	}
	defer content.Close()
	if err := r.checkSize(content); err != nil {
		return guest.Reply{}, err
	}
	if err := r.checkCondition(e); err != nil {
		return guest.Reply{}, err
	}
	from := func(offset, end int64) io.Reader {
		return whileWanted{io.NewSectionReader(content, offset, end-offset), r.transfer}
	}
	change, err := planEdit(edit, func(offset int64) io.Reader { return from(offset, content.Size()) })
	if err != nil {
		return guest.Reply{}, explainContent(e.path(), err)
	}
	hash := sha256.New()
	edited := io.MultiReader(from(0, change.start), bytes.NewReader(change.text), from(change.end, content.Size()))
	d, err := e.draft(io.TeeReader(edited, hash))
	defer d.discard()
	if err != nil {
		return guest.Reply{}, err
	}
	// A program takes no lock.
	if now, err := e.Lstat(e.name); err != nil || !unchanged(content.Info, now) {
		return guest.Reply{}, protocol.ErrFileChanged.Errorf("%q changed while it was being edited", e.path())
	}
	reply, err := r.commit(d)
	if err == nil {
		reply.Info.Version = hex.EncodeToString(hash.Sum(nil))
	}
	return reply, err
}

// replacement puts text in place of the bytes of a file from start up to end.
type replacement struct {
	start, end int64
	text       []byte
}

// planEdit finds the one place of the old text in the file that from reads. A line ending in
// the old text also stands for CRLF, and the new text gets the endings of what it replaces.
func planEdit(edit protocol.FileEdit, from func(offset int64) io.Reader) (replacement, error) {
	format, err := detectFormat(from(0))
	if err != nil {
		return replacement{}, err
	}
	if old, marked := strings.CutPrefix(edit.Old, byteOrderMark); marked && format.markBytes > 0 && old != "" {
		edit = protocol.FileEdit{Old: old, New: strings.TrimPrefix(edit.New, byteOrderMark)}
	}
	spellings := []protocol.FileEdit{edit}
	switch withCRLF := (protocol.FileEdit{Old: toCRLF(edit.Old), New: toCRLF(edit.New)}); {
	case withCRLF.Old != edit.Old:
		spellings = []protocol.FileEdit{withCRLF, edit}
	case format.crlf || strings.Contains(edit.Old, "\r\n"):
		spellings = []protocol.FileEdit{withCRLF}
	}
	var found []replacement
	for _, spelling := range spellings {
		old := format.encode(spelling.Old)
		offsets, err := firstTwo(from(format.markBytes), old, format.unitBytes())
		if err != nil {
			return replacement{}, err
		}
		for _, offset := range offsets {
			start := format.markBytes + offset
			end := start + int64(len(old))
			// A text that starts with its only line ending matches the same place in both spellings.
			if !slices.ContainsFunc(found, func(other replacement) bool { return other.end == end }) {
				found = append(found, replacement{start, end, format.encode(spelling.New)})
			}
		}
	}
	switch len(found) {
	case 0:
		return replacement{}, protocol.ErrNoMatch.Errorf("it lacks the old text; spaces and tabs must match too")
	case 1:
		return found[0], nil
	}
	return replacement{}, protocol.ErrManyMatches.Errorf("it has the old text more than once; give more around it")
}

func toCRLF(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n", "\r\n")
}

// firstTwo returns the first two offsets of text in content that are multiples of unit. They may overlap.
func firstTwo(content io.Reader, text []byte, unit int64) (offsets []int64, _ error) {
	window := make([]byte, len(text)+64<<10)
	var base int64 // the offset of the window
	for kept := 0; ; kept = len(text) - 1 {
		n, err := io.ReadFull(content, window[kept:])
		ended := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !ended {
			return nil, err
		}
		for at := 0; len(offsets) < 2; at++ {
			next := bytes.Index(window[at:kept+n], text)
			if next < 0 {
				break
			}
			at += next
			if offset := base + int64(at); offset%unit == 0 {
				offsets = append(offsets, offset)
			}
		}
		if ended || len(offsets) == 2 {
			return offsets, nil
		}
		passed := len(window) - (len(text) - 1)
		copy(window, window[passed:])
		base += int64(passed)
	}
}

const byteOrderMark = "\uFEFF"

// textFormat is how a file spells its text. It tells the same encodings apart as package text does.
type textFormat struct {
	markBytes int64
	utf16     binary.AppendByteOrder // nil for UTF-8
	crlf      bool                   // its first line ends so
}

func detectFormat(content io.Reader) (format textFormat, _ error) {
	start, err := io.ReadAll(io.LimitReader(content, 64<<10))
	for _, order := range []binary.AppendByteOrder{nil, binary.LittleEndian, binary.BigEndian} {
		if mark := (textFormat{utf16: order}).encode(byteOrderMark); bytes.HasPrefix(start, mark) {
			format = textFormat{markBytes: int64(len(mark)), utf16: order}
		}
	}
	firstLine, _, ended := bytes.Cut(start, format.encode("\n"))
	format.crlf = ended && bytes.HasSuffix(firstLine, format.encode("\r"))
	return format, err
}

func (f textFormat) unitBytes() int64 { return int64(len(f.encode("\n"))) }

func (f textFormat) encode(text string) (encoded []byte) {
	if f.utf16 == nil {
		return []byte(text)
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = f.utf16.AppendUint16(encoded, unit)
	}
	return encoded
}
