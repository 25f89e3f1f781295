package snapshot

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// packBytes is where a pack is closed.
const packBytes = 16 << 20

// Writer makes one snapshot. One goroutine uses it, and ends with Commit, Abort or Suspend.
type Writer struct {
	vault   *Vault
	prefix  string
	ctx     context.Context // ends at the first failure of a worker
	cancel  context.CancelCauseFunc
	workers errgroup.Group // compress, and upload the packs that they fill
	index   index
	open    []*FileWriter
	// inherited is closed when known has what the parents offer, or ctx has ended because that failed.
	inherited chan struct{}

	mu       sync.Mutex
	known    map[string]chunk // by sum
	sizes    map[string]int   // of packs, the parents' included
	missing  map[string]bool  // the parents' packs that the bucket lacks
	packName string
	pack     []byte
	written  []string       // every object that may have been put
	uploaded map[string]int // the sizes of the packs that surely have been
	added    int64
}

// NewWriter starts a snapshot whose objects go under prefix. It reuses what it can of the parents,
// but only packs that are still in the bucket. A parent that is nil, or of another vault, is ignored.
func (v *Vault) NewWriter(ctx context.Context, prefix string, parents ...*Manifest) *Writer {
	w := &Writer{
		vault: v, prefix: prefix, inherited: make(chan struct{}),
		known: map[string]chunk{}, sizes: map[string]int{}, uploaded: map[string]int{},
	}
	w.index = index{Packs: map[string]int{}, Files: map[string]*file{}}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.workers.SetLimit(min(runtime.GOMAXPROCS(0)+1, packsInFlight))
	foreign := func(m *Manifest) bool { return m == nil || !bytes.Equal(m.vault.key, v.key) }
	parents = slices.DeleteFunc(slices.Clone(parents), foreign)
	if len(parents) == 0 {
		close(w.inherited)
		return w
	}
	go func() {
		defer close(w.inherited)
		if err := w.inherit(parents); err != nil {
			w.cancel(err)
		}
	}()
	return w
}

type FileWriter struct {
	writer  *Writer
	file    *file
	base    io.ReaderAt
	scratch []byte
	current *block // being filled
	pages   []byte // of current
}

// File adds a file that is stored as its difference from base, or from zeros if base is nil.
func (w *Writer) File(name string, size int64, base io.ReaderAt) *FileWriter {
	f := &FileWriter{writer: w, file: &file{Size: size}, base: base}
	w.index.Files[name] = f.file
	w.open = append(w.open, f)
	return f
}

// Write says that the file holds data at offset. Calls come in order of offset
// and cover whole pages, but for the file's last. What none covers is the base's.
func (f *FileWriter) Write(offset int64, data []byte) error {
	if f.base != nil {
		if cap(f.scratch) < len(data) {
			f.scratch = make([]byte, len(data))
		}
		if _, err := f.base.ReadAt(f.scratch[:len(data)], offset); err != nil {
			return fmt.Errorf("read the base: %w", err)
		}
	}
	for at := 0; at < len(data); at += pageSize {
		page := data[at:min(at+pageSize, len(data))]
		zero := bytes.Equal(page, zeroBlock[:len(page)])
		if f.base == nil && zero || f.base != nil && bytes.Equal(page, f.scratch[at:at+len(page)]) {
			continue
		}
		position := offset + int64(at)
		if f.current == nil || f.current.Index != position/BlockSize {
			f.flush()
			f.current = &block{Index: position / BlockSize}
		}
		bit := uint16(1) << (position % BlockSize / pageSize)
		if zero {
			f.current.Zeros |= bit
		} else {
			f.current.Pages |= bit
			f.pages = append(f.pages, page...)
		}
	}
	return context.Cause(f.writer.ctx)
}

// Keep puts a stored piece in the place it had, without fetching it. It stands in for a call to Write.
func (f *FileWriter) Keep(piece *Piece) {
	f.flush()
	if piece.block == nil {
		return
	}
	f.file.Blocks = append(f.file.Blocks, piece.block)
	f.writer.mu.Lock()
	defer f.writer.mu.Unlock()
	f.writer.sizes[piece.block.Pack] = piece.from.Packs[piece.block.Pack]
}

func (f *FileWriter) flush() {
	b, pages := f.current, f.pages
	if b == nil {
		return
	}
	f.current, f.pages = nil, nil
	f.file.Blocks = append(f.file.Blocks, b)
	if b.Pages == 0 {
		return
	}
	f.writer.workers.Go(func() error {
		err := f.writer.store(b, pages)
		if err != nil {
			f.writer.cancel(err)
		}
		return err
	})
}

// store gives b a chunk that holds pages.
func (w *Writer) store(b *block, pages []byte) error {
	sum := sha256.Sum256(pages)
	<-w.inherited
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	w.mu.Lock()
	known, ok := w.known[string(sum[:])]
	w.mu.Unlock()
	if ok {
		b.chunk = known
		return nil
	}
	packed := encoder.EncodeAll(pages, nil)

	w.mu.Lock()
	if w.pack == nil {
		w.packName = w.newName("packs/")
		w.pack = []byte(header)
	}
	offset := len(w.pack)
	// Sealing onto the pack itself would leave it no spare room, and copy it for every chunk.
	w.pack = append(w.pack, w.vault.cipher(w.packName).Seal(nil, nil, packed, chunkPlace(offset))...)
	b.chunk = chunk{Pack: w.packName, Offset: offset, Length: len(w.pack) - offset, Sum: sum[:]}
	w.known[string(sum[:])] = b.chunk
	w.sizes[w.packName] = len(w.pack)
	name, full := w.packName, w.pack
	if len(full) >= packBytes {
		w.pack = nil
	}
	w.mu.Unlock()

	if len(full) >= packBytes {
		return w.putPack(name, full)
	}
	return nil
}

func (w *Writer) newName(folder string) string {
	return w.prefix + folder + strings.ToLower(rand.Text())
}

func (w *Writer) putPack(name string, pack []byte) error {
	if err := w.put(name, pack); err != nil {
		return err
	}
	w.vault.cache.add(name, pack)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.uploaded[name] = len(pack)
	return nil
}

func (w *Writer) put(name string, object []byte) error {
	if w.ctx.Err() != nil {
		return context.Cause(w.ctx)
	}
	w.mu.Lock()
	w.written = append(w.written, name)
	w.added += int64(len(object))
	w.mu.Unlock()
	if err := w.vault.bucket.Put(w.ctx, name, object); err != nil {
		return fmt.Errorf("put %s: %w", name, err)
	}
	return nil
}

// Commit stores what is left, then the manifest with meta as its description.
func (w *Writer) Commit(meta any) (*Manifest, error) {
	for _, f := range w.open {
		f.flush()
	}
	<-w.inherited
	if err := w.workers.Wait(); err != nil {
		return nil, err
	}
	if w.pack != nil {
		if err := w.putPack(w.packName, w.pack); err != nil {
			return nil, err
		}
	}
	for c := range w.index.chunks() {
		w.index.Packs[c.Pack] = w.sizes[c.Pack]
		if !w.missing[c.Pack] {
			continue
		}
		if err := w.putBack(c); err != nil {
			return nil, err
		}
	}
	description, err := json.Marshal(meta)
	if err != nil {
		return nil, err
	}
	w.index.Meta = description
	plain, err := json.Marshal(w.index)
	if err != nil {
		return nil, err
	}
	name := w.newName("manifests/")
	parts, err := w.putIndex(name, encoder.EncodeAll(plain, nil))
	if err != nil {
		return nil, err
	}
	w.cancel(nil)
	return w.vault.manifest(Ref(name), w.index, parts), nil
}

// Added returns how many bytes a committed snapshot added to the bucket.
func (w *Writer) Added() int64 { return w.added }

// Abort removes what was written, as far as the bucket allows. It may follow
// Commit, provided that nothing can have come to refer to the manifest.
func (w *Writer) Abort() {
	w.stop()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), 10*time.Second)
	defer cancel()
	_ = w.vault.remove(ctx, w.written) // what stays is unreferenced, and is collected
}

// Suspend ends a writer as Abort does, but deletes nothing and makes no call to the bucket. It returns a partial
// manifest, or nil if nothing can have been written, which is good for two things only. As a parent it offers
// all the packs that this writer has put. [Manifest.Retire] deletes all that this writer may have written,
// a committed manifest included. Neither takes in what the writer only reused.
func (w *Writer) Suspend() *Manifest {
	w.stop()
	if len(w.written) == 0 {
		return nil
	}
	left := &partial{written: w.written, chunks: map[string]chunk{}}
	for sum, c := range w.known {
		if w.uploaded[c.Pack] > 0 {
			left.chunks[sum] = c
		}
	}
	return &Manifest{vault: w.vault, index: index{Packs: w.uploaded}, partial: left}
}

// Written returns the names of the objects that the writer has put, or may have.
func (w *Writer) Written() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.written)
}

// stop returns when the writer has no goroutine left.
func (w *Writer) stop() {
	w.cancel(nil)
	<-w.inherited
	_ = w.workers.Wait() // their failure is why we are here, or does not matter
}
