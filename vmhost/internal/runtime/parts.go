package runtime

import (
	"context"
	"io"
)

// Saved is an instance at rest.
type Saved struct {
	// Base is a folder with a file for each part that a booted instance saved. Many instances share it, and none
	// may change it.
	Base string
	// Changes, unless nil, is what an instance that was started from Base saved.
	Changes PartReader
}

// PartAlignment is the unit in which a part is written.
const PartAlignment = 4096

// PartWriter takes the parts of one instance, from one goroutine.
type PartWriter interface {
	// Part adds a part under a name that suits a file. What is not written to it is as in base, or zero if base is
	// nil. The writer reads base only during a write.
	Part(name string, size int64, base io.ReaderAt) WriteFunc
}

// WriteFunc says that a part holds data at offset. Calls come in order of offset and cover whole units of
// [PartAlignment], but for the part's last. The data is valid only during the call.
type WriteFunc = func(offset int64, data []byte) error

// PartReader gives back what a [PartWriter] took.
type PartReader interface {
	// Sizes returns the size of each part, by name.
	Sizes() map[string]int64
	// Extract writes the named parts over their targets, which already hold their bases. It may call WriteAt from
	// several goroutines.
	Extract(ctx context.Context, targets map[string]io.WriterAt) error
}
