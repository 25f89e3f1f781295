//go:build linux

package agent

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/protocol/text"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

const (
	// binaryProbeBytes is how far into a file a NUL makes it binary, as for git.
	binaryProbeBytes = 8000
	// maxLineBytes is how much of one line is searched.
	maxLineBytes = 1 << 20
	// lineCost is what a line counts for besides its text, so that a page of empty ones is bounded too.
	lineCost = 32
)

// searcher fills one page of a search.
type searcher struct {
	fileRequest
	pattern  *regexp.Regexp
	deadline time.Time
	// The page starts at this line of the file with this name.
	fromName string
	fromLine int

	raw, decoded *bufio.Reader
	longLine     []byte
	result       protocol.SearchResult
	text         int
}

func (r fileRequest) search() (_ guest.Reply, err error) {
	s := &searcher{
		fileRequest: r, deadline: time.Now().Add(pageTime),
		raw: bufio.NewReaderSize(nil, 64<<10), decoded: bufio.NewReaderSize(nil, 16<<10),
		result: protocol.SearchResult{Matches: []protocol.SearchMatch{}},
	}
	if s.pattern, err = r.Search.Compile(); err != nil {
		return guest.Reply{}, err
	}
	if err := s.startAt(r.Cursor); err != nil {
		return guest.Reply{}, err
	}
	h, err := resolveIn(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer h.Close()
	if info, statErr := h.Stat(); statErr == nil && info.IsDir() {
		err = s.folder()
	} else {
		err = s.oneFile(h)
	}
	if err != nil && !errors.Is(err, errPageEnded) {
		return guest.Reply{}, err
	}
	return guest.Reply{Found: &s.result}, nil
}

// startAt reads a cursor, which is a line, a colon and the cursor of a list.
func (s *searcher) startAt(cursor string) (err error) {
	if cursor == "" {
		return nil
	}
	line, name, _ := strings.Cut(cursor, ":")
	if s.fromLine, err = strconv.Atoi(line); err != nil {
		return errBadCursor
	}
	s.fromName, err = parseCursor(name)
	return err
}

func (s *searcher) endPage(name string, line int) {
	s.result.Truncated = true
	s.result.NextCursor = fmt.Sprintf("%d:%+q", line, name)
}

func (s *searcher) oneFile(h handle) error {
	content, err := h.content()
	if err != nil {
		return err
	}
	defer content.Close()
	return s.file("", h.real, content)
}

func (s *searcher) folder() error {
	globs, err := filetree.ParseGlobs("glob", s.Globs)
	if err != nil {
		return err
	}
	dir, err := openFolder(s.exportable, s.Path)
	if err != nil {
		return err
	}
	defer dir.Close()
	w, err := s.walker(dir, &s.result.SkippedFiles)
	if err != nil {
		return err
	}
	w.From = s.fromName
	w.Before = func(name string) error {
		if name != s.fromName && time.Now().After(s.deadline) {
			s.endPage(name, 1)
			return errPageEnded
		}
		return s.transfer.Err()
	}
	w.Visit = func(e filetree.Entry) error {
		if !e.Info.Mode().IsRegular() || globs != nil && !globs.Match(e.Name, false) {
			return nil
		}
		content, err := filetree.Open(e.Parent, e.Info.Name())
		if err == nil {
			defer content.Close()
			err = s.file(e.Name, filepath.Join(dir.real, e.Name), content)
		}
		switch {
		case s.result.Truncated:
			return errPageEnded
		case err == nil, errors.Is(err, fs.ErrNotExist): // or removed since it was listed
			return nil
		}
		return w.Skip(e.Name, err)
	}
	return w.Walk(dir.Root)
}

// file adds the matches of one file. Once the page has ended, it reads on only for the lines after the last ones.
func (s *searcher) file(name, path string, content io.Reader) error {
	s.raw.Reset(whileWanted{content, s.transfer})
	s.decoded.Reset(text.NewReader(s.raw))
	start, err := s.decoded.Peek(binaryProbeBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if bytes.IndexByte(start, 0) >= 0 {
		return nil
	}
	first := 1
	if name == s.fromName {
		first = max(1, s.fromLine)
	}
	var before []shownLine
	open := len(s.result.Matches) // the first match that lacks lines after it
	for number := 1; !s.result.Truncated || open < len(s.result.Matches); number++ {
		line, whole, err := s.readLine()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		open = s.addAfter(open, line)
		if number > first && !s.result.Truncated && time.Now().After(s.deadline) {
			s.endPage(name, number)
		}
		if number >= first && !s.result.Truncated {
			s.match(name, protocol.SearchMatch{Path: path, Line: number}, line, before)
		}
		if number >= first && !s.result.Truncated && !whole {
			s.result.Skip(filetree.Skipped(path, protocol.ErrTooLarge.Errorf(
				"only the first %d bytes of line %d were searched", maxLineBytes, number)))
		}
		if s.Search.Context > 0 {
			before = append(before[max(0, len(before)+1-s.Search.Context):], show(line, 0))
		}
	}
	return nil
}

// readLine returns a line without its ending, which is valid until the next call.
func (s *searcher) readLine() (line []byte, whole bool, err error) {
	whole = true
	line, err = s.decoded.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		s.longLine = append(s.longLine[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			line, err = s.decoded.ReadSlice('\n')
			room := maxLineBytes - len(s.longLine)
			whole = whole && len(line) <= room
			s.longLine = append(s.longLine, line[:min(room, len(line))]...)
		}
		line = s.longLine
	}
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = nil
	}
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r")), whole, err
}

// match adds a line that has the pattern, or ends the page with it.
func (s *searcher) match(name string, m protocol.SearchMatch, line []byte, before []shownLine) {
	at := s.index(line)
	if at < 0 {
		return
	}
	if len(s.result.Matches) == s.PageSize() || s.text > pageText {
		s.endPage(name, m.Line)
		return
	}
	s.text += len(m.Path)
	m.Text = s.spend(&m, show(line, at))
	for _, earlier := range before {
		m.Before = append(m.Before, s.spend(&m, earlier))
	}
	s.text += s.Search.Context * lineCost // those after it come even if the page is full by then
	s.result.Matches = append(s.result.Matches, m)
}

// index returns where the pattern starts in line, or -1.
func (s *searcher) index(line []byte) int {
	if !s.Search.Regex && !s.Search.IgnoreCase {
		return bytes.Index(line, []byte(s.Search.Pattern))
	}
	if found := s.pattern.FindIndex(line); found != nil {
		return found[0]
	}
	return -1
}

// addAfter gives the line to the matches from open on that want more, and returns the first that still does.
func (s *searcher) addAfter(open int, line []byte) int {
	matches := s.result.Matches
	wantsMore := func(m protocol.SearchMatch) bool { return len(m.After) < s.Search.Context }
	for i := open; i < len(matches); i++ {
		if m := &matches[i]; wantsMore(*m) {
			m.After = append(m.After, s.spend(m, show(line, 0)))
		}
	}
	if next := slices.IndexFunc(matches[open:], wantsMore); next >= 0 {
		return open + next
	}
	return len(matches)
}

// spend counts a line of a match towards the page.
func (s *searcher) spend(m *protocol.SearchMatch, line shownLine) string {
	m.Cut = m.Cut || line.cut
	s.text += len(line.text) + lineCost
	return line.text
}

type shownLine struct {
	text string
	cut  bool
}

// show returns a line or, if it is long, whole characters from a little before at.
func show(line []byte, at int) shownLine {
	const lead = protocol.MaxMatchBytes / 5
	start := max(0, min(at-lead, len(line)-protocol.MaxMatchBytes))
	end := min(len(line), start+protocol.MaxMatchBytes)
	for range utf8.UTFMax - 1 {
		if start > 0 && !utf8.RuneStart(line[start]) {
			start++
		}
		if end < len(line) && !utf8.RuneStart(line[end]) {
			end--
		}
	}
	return shownLine{string(line[start:end]), end-start < len(line)}
}
