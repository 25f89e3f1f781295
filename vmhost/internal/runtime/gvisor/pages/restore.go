//go:build linux

package pages

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// Restore writes the files that [Slots.Save] stored into an empty folder.
func (s *Slots) Restore(ctx context.Context, from runtime.PartReader, dictionary Dictionary, dir string) error {
	sizes := from.Sizes()
	encoded := make(runtime.Buffer, sizes[indexPart])
	s.sums = make([]byte, sizes[sumsPart])
	tables := map[string]io.WriterAt{indexPart: encoded, sumsPart: runtime.Buffer(s.sums)}
	if err := from.Extract(ctx, tables); err != nil {
		return err
	}
	var stored index
	if err := json.Unmarshal(encoded, &stored); err != nil {
		return fmt.Errorf("read the index of pages: %w", err)
	}
	var sources []*os.File
	for _, name := range stored.Sources {
		source, err := os.Open(dictionary[name])
		if err != nil {
			return fmt.Errorf("open %s, whose pages the checkpoint has: %w", name, err)
		}
		defer source.Close()
		sources = append(sources, source)
	}

	slots := make(scatter, s.count()/blockSlots)
	buffer := make([]byte, bufferSize)
	var files []*os.File
	for _, f := range stored.Files {
		out, err := os.Create(filepath.Join(dir, filepath.Base(f.Name)))
		if err != nil {
			return err
		}
		defer out.Close()
		files = append(files, out)
		for _, r := range f.Runs {
			if r.Source == len(sources) {
				slots.add(out, r)
			} else if err := copyRun(ctx, out, sources[r.Source], r, buffer); err != nil {
				return err
			}
		}
	}
	if err := from.Extract(ctx, map[string]io.WriterAt{slotsPart: slots}); err != nil {
		return err
	}
	for i, out := range files {
		if err := out.Truncate(stored.Files[i].Size); err != nil {
			return err
		}
	}
	return nil
}

func copyRun(ctx context.Context, to, from *os.File, r run, buffer []byte) error {
	for done := int64(0); done < r.Count; done += bufferSize / pageSize {
		data := buffer[:min(bufferSize, (r.Count-done)*pageSize)]
		if err := readPages(from, r.From+done, data); err != nil {
			return err
		}
		if _, err := to.WriteAt(data, (r.At+done)*pageSize); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// readPages fills data from a page of the file on. Only the last page may be short, and is filled out with zeros.
func readPages(file *os.File, page int64, data []byte) error {
	n, err := file.ReadAt(data, page*pageSize)
	if errors.Is(err, io.EOF) && len(data)-n < pageSize {
		clear(data[n:])
		return nil
	}
	if err != nil {
		return fmt.Errorf("read %s at page %d: %w", file.Name(), page, err)
	}
	return nil
}

// scatter takes the slots, and writes each page wherever a file has it. It lists those places for each block of slots.
type scatter [][]destination

// destination is a run that lies within one block of slots.
type destination struct {
	file *os.File
	run
}

func (s scatter) add(file *os.File, r run) {
	for r.Count > 0 {
		piece := r
		piece.Count = min(r.Count, blockSlots-r.From%blockSlots)
		s[r.From/blockSlots] = append(s[r.From/blockSlots], destination{file, piece})
		r.At += piece.Count
		r.From += piece.Count
		r.Count -= piece.Count
	}
}

func (s scatter) WriteAt(data []byte, offset int64) (int, error) {
	first := offset / pageSize
	end := first + int64(len(data))/pageSize
	for block := first / blockSlots; block*blockSlots < end; block++ {
		for _, d := range s[block] {
			from, until := max(first, d.From), min(end, d.From+d.Count)
			if from >= until {
				continue
			}
			piece := data[(from-first)*pageSize : (until-first)*pageSize]
			if _, err := d.file.WriteAt(piece, (d.At+from-d.From)*pageSize); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}
