package chaos

import (
	"fmt"
	"strings"
)

type streamKey struct {
	process    string
	generation int
}

// stream is numbered lines, as far as they have been read. A new generation is read again from its start.
type stream struct {
	name               string
	end                int64
	partial            string
	generation, number int // of the last line
	// After a gap, the rest of a line is torn, and the next may have any number.
	torn, adrift bool
}

func (s *session) stream(process string, generation int) *stream {
	key := streamKey{process, generation}
	if s.streams[key] == nil {
		s.streams[key] = &stream{name: fmt.Sprintf("the %s of generation %d", process, generation)}
	}
	return s.streams[key]
}

func (s *session) hear(e Event) {
	st := s.stream(e.Process, e.Generation)
	if e.Offset != st.end {
		s.report(WrongBytes, "got %s at offset %d, not %d", st.name, e.Offset, st.end)
	}
	st.end = e.Offset + int64(len(e.Text))
	for _, line := range s.read(st, e.Text) {
		if e.Process == Echo {
			s.checkTyped(st, line)
			s.acknowledge(write{fact{name: line}, e.At, e.Generation, e.Generation})
		}
	}
}

func (s *session) skip(e Event) {
	st := s.stream(e.Process, e.Generation)
	if e.Offset-e.Count != st.end {
		s.report(WrongBytes, "was told of %d bytes missing from %s, and %d are", e.Count, st.name, e.Offset-st.end)
	}
	st.end, st.partial, st.torn, st.adrift = e.Offset, "", true, true
}

// read returns the lines that text completes. Each must follow the last, or be the first of a later generation.
func (s *session) read(st *stream, text string) (lines []string) {
	for st.partial += text; ; {
		line, rest, whole := strings.Cut(st.partial, "\n")
		if !whole {
			return lines
		}
		if st.partial = rest; st.torn {
			st.torn = false
			continue
		}
		var generation, number int
		_, _ = fmt.Sscanf(line, "g%dn%d", &generation, &number) // the comparison below finds a failure
		follows := generation == st.generation && number == st.number+1 || generation > st.generation && number == 1
		if line != Line(generation, number) || !follows && !st.adrift {
			s.report(WrongBytes, "has %q after %s in %s", line, Line(st.generation, st.number), st.name)
		}
		st.generation, st.number, st.adrift = generation, number, false
		lines = append(lines, line)
	}
}

func (s *session) checkTyped(st *stream, line string) {
	if late, typed := s.typed[line]; !typed {
		s.report(WrongBytes, "has %q in %s, which nobody typed", line, st.name)
	} else if late {
		s.report(LiveTwice, "has %s in %s, though a later generation was running when it was typed", line, st.name)
	}
}

// drain finds what is missing at the end, where no later line shows it.
func (s *session) drain(e Event) {
	if counter := s.stream(Counter, e.Generation); counter.end != e.Offset {
		s.report(WrongBytes, "got %d bytes of %s, which printed %d", counter.end, counter.name, e.Offset)
	}
	echo := s.stream(Echo, e.Generation)
	last := Line(echo.generation, echo.number)
	if s.last.Generation == e.Generation && last != s.last.Text && !echo.adrift {
		s.report(WrongBytes, "has %s last in %s, though %s was typed", last, echo.name, s.last.Text)
	}
}
