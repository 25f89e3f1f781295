//go:build linux

package pages

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
	"github.com/berth-sh/berth/vmhost/internal/sparse"
)

// place is a page of a source, or of one of the files that are being saved.
type place struct {
	file int
	page int64
}

// content is a distinct page of the files that are being saved.
type content struct {
	sum   sum
	first place // among those files
	// stored is where a restore finds it, if placed.
	stored place
	placed bool
}

// use is a page of a file that is not zeros.
type use struct {
	page    int64
	content *content
}

// saving is one call of Save.
type saving struct {
	ctx      context.Context
	index    index
	files    []*os.File
	uses     [][]use // of each file
	bySum    map[sum]*content
	contents []*content // in the order in which they were met
}

// Save writes the files of a folder as parts, but for the folders in it and the pages that the dictionary has.
func (s *Slots) Save(ctx context.Context, dir string, dictionary Dictionary, to runtime.PartWriter) error {
	job := &saving{ctx: ctx, bySum: map[sum]*content{}}
	defer job.close()
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		if err := job.read(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	job.index.Sources = slices.Sorted(maps.Keys(dictionary))
	for source, name := range job.index.Sources {
		if err := job.lookUp(source, dictionary[name]); err != nil {
			return err
		}
	}
	slots := job.assign(s)
	s.sums = make([]byte, len(slots)*sumSize)
	for slot, c := range slots {
		if c != nil {
			copy(s.sums[slot*sumSize:], c.sum[:])
		}
	}

	if err := job.writeSlots(slots, to.Part(slotsPart, s.count()*pageSize, nil)); err != nil {
		return err
	}
	if err := to.Part(sumsPart, int64(len(s.sums)), nil)(0, s.sums); err != nil {
		return err
	}
	encoded, err := json.Marshal(job.finishIndex())
	if err != nil {
		return err
	}
	return to.Part(indexPart, int64(len(encoded)), nil)(0, encoded)
}

func (job *saving) close() {
	for _, file := range job.files {
		_ = file.Close() // it was only read
	}
}

// eachPage visits the pages of a file that are not zeros. A short last one counts as filled out with zeros.
func (job *saving) eachPage(file *os.File, visit func(page int64, sum sum)) error {
	return sparse.Walk(file, func(offset int64, data []byte) error {
		for page := range slices.Chunk(data, pageSize) {
			if len(page) < pageSize {
				page = slices.Concat(page, make([]byte, pageSize-len(page)))
			}
			if !sparse.IsZero(page) {
				visit(offset/pageSize, sumOf(page))
			}
			offset += pageSize
		}
		return context.Cause(job.ctx)
	})
}

// read notes the content of each page of one more file.
func (job *saving) read(path string) error {
	opened, err := os.Open(path)
	if err != nil {
		return err
	}
	number := len(job.files)
	job.files = append(job.files, opened)
	info, err := opened.Stat()
	if err != nil {
		return err
	}
	job.index.Files = append(job.index.Files, file{Name: info.Name(), Size: info.Size()})
	job.uses = append(job.uses, nil)
	return job.eachPage(opened, func(page int64, sum sum) {
		if job.bySum[sum] == nil {
			job.bySum[sum] = &content{sum: sum, first: place{number, page}}
			job.contents = append(job.contents, job.bySum[sum])
		}
		job.uses[number] = append(job.uses[number], use{page, job.bySum[sum]})
	})
}

// lookUp places the contents that a file of the dictionary has.
func (job *saving) lookUp(source int, path string) error {
	opened, err := os.Open(path)
	if err != nil {
		return err
	}
	defer opened.Close()
	return job.eachPage(opened, func(page int64, sum sum) { job.place(sum, place{source, page}) })
}

// place returns the content with the sum, if there is one and it had no place.
func (job *saving) place(sum sum, at place) *content {
	c := job.bySum[sum]
	if c == nil || c.placed {
		return nil
	}
	c.stored, c.placed = at, true
	return c
}

// assign returns the content of each slot. What had a slot keeps it. New pages are the likeliest
// to change again, so they go only to blocks that have no old ones, which are then left in peace.
func (job *saving) assign(last *Slots) []*content {
	source := len(job.index.Sources)
	slots := make([]*content, last.count())
	for slot := range last.count() {
		slots[slot] = job.place(last.sum(slot), place{source, slot})
	}
	taken := func(c *content) bool { return c != nil }
	next := 0
	for _, c := range job.contents {
		if c.placed {
			continue
		}
		for next%blockSlots == 0 && next < len(slots) && slices.ContainsFunc(slots[next:next+blockSlots], taken) {
			next += blockSlots
		}
		if next == len(slots) {
			slots = append(slots, make([]*content, blockSlots)...)
		}
		slots[next] = job.place(c.sum, place{source, int64(next)})
		next++
	}
	for len(slots) > 0 && !slices.ContainsFunc(slots[len(slots)-blockSlots:], taken) {
		slots = slots[:len(slots)-blockSlots]
	}
	return slots
}

// writeSlots reads the pages a second time, in the order of their slots.
func (job *saving) writeSlots(slots []*content, write runtime.WriteFunc) error {
	buffer := make([]byte, bufferSize)
	for slot := 0; slot < len(slots); {
		if slots[slot] == nil {
			slot++
			continue
		}
		first := slots[slot].first
		count := 1
		for _, c := range slots[slot+1 : min(len(slots), slot+bufferSize/pageSize)] {
			if c == nil || c.first != (place{first.file, first.page + int64(count)}) {
				break
			}
			count++
		}
		data := buffer[:count*pageSize]
		if err := readPages(job.files[first.file], first.page, data); err != nil {
			return err
		}
		if err := write(int64(slot)*pageSize, data); err != nil {
			return err
		}
		slot += count
	}
	return nil
}

func (job *saving) finishIndex() index {
	for number, uses := range job.uses {
		var runs []run
		for _, u := range uses {
			next := run{At: u.page, Count: 1, Source: u.content.stored.file, From: u.content.stored.page}
			if len(runs) > 0 && runs[len(runs)-1].leadsTo(next) {
				runs[len(runs)-1].Count++
			} else {
				runs = append(runs, next)
			}
		}
		job.index.Files[number].Runs = runs
	}
	return job.index
}

func (r run) leadsTo(next run) bool {
	return next.Source == r.Source && next.At == r.At+r.Count && next.From == r.From+r.Count
}
