//go:build linux

// Package pages stores a folder of files by the content of their pages. gVisor writes a whole checkpoint each time,
// and its pages move within it, while a snapshot spares only the blocks that an earlier one had. So each distinct page
// gets a slot that it keeps from save to save, unless a file that every restore has anyway holds it already.
package pages

import (
	"crypto/sha256"

	"github.com/berth-sh/berth/vmhost/internal/runtime"
)

// The parts that a folder is stored as.
const (
	indexPart = "index" // an index, as JSON
	slotsPart = "slots" // the pages, each at its slot
	sumsPart  = "sums"  // the sum of each slot's page, or zeros
)

const (
	pageSize = runtime.PartAlignment
	// blockSlots is how many slots a snapshot stores together, and so stores again if one of them changes.
	blockSlots = 16
	bufferSize = 256 * pageSize
)

// Dictionary is files whose pages need not be stored, by names of the caller's choosing. A restore must be given
// the same bytes under the same names as the save was.
type Dictionary map[string]string

// index says where each page of each file is. A page that no run covers is zeros.
type index struct {
	// Sources are names in the dictionary. The source after the last is the slots.
	Sources []string `json:"sources"`
	Files   []file   `json:"files"`
}

type file struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
	Runs []run  `json:"runs"`
}

// run is Count pages of a file, from its page At on, that are a source's from its page From on.
type run struct {
	At     int64 `json:"a"`
	Count  int64 `json:"n"`
	Source int   `json:"s"`
	From   int64 `json:"f"`
}

const sumSize = 16

type sum [sumSize]byte

func sumOf(page []byte) sum {
	whole := sha256.Sum256(page)
	return sum(whole[:sumSize])
}

// Slots remembers which page each slot had at the last save or restore. The zero value has none.
type Slots struct {
	sums []byte // as in sumsPart
}

func (s *Slots) count() int64 { return int64(len(s.sums) / sumSize) }

func (s *Slots) sum(slot int64) sum { return sum(s.sums[slot*sumSize:]) }
