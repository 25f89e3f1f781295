package image

import (
	"bufio"
	"compress/bzip2"
	"context"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"
)

const maxWindow = 128 << 20 // of xz and zstd

// decompress undoes gzip, bzip2, xz or zstd, and passes anything else through. Reads fail past limit bytes, and
// once ctx has ended.
func decompress(ctx context.Context, packed io.Reader, limit int64) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(packed, 256<<10)
	start, _ := in.Peek(len(xzMagic)) // a failure comes again with the next read
	plain := &boundedReader{ctx: ctx, from: in, limit: limit, close: func() {}}
	var err error
	switch {
	case hasMagic(start, gzipMagic):
		plain.from, err = gzip.NewReader(in)
	case hasMagic(start, "BZh"):
		plain.from = bzip2.NewReader(in)
	case hasMagic(start, xzMagic):
		plain.from, err = xz.NewReader(in, maxWindow)
	case hasMagic(start, zstdMagic):
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		plain.from, plain.close = decoder, decoder.Close
	}
	return plain, err
}

type boundedReader struct {
	ctx         context.Context
	from        io.Reader
	read, limit int64
	close       func()
}

func (b *boundedReader) Read(p []byte) (int, error) {
	if err := context.Cause(b.ctx); err != nil {
		return 0, err
	}
	n, err := b.from.Read(p)
	b.read += int64(n)
	if b.read > b.limit {
		return 0, fmt.Errorf("it unpacks to over %d MiB", b.limit>>20)
	}
	return n, err
}

func (b *boundedReader) Close() error {
	b.close()
	return nil
}
