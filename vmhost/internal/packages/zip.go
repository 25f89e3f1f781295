package packages

import (
	"archive/zip"
	"errors"
	"io"
	"math"
)

// maxZipListBytes bounds a zip file's list of names, all of which is held in memory.
const maxZipListBytes = 32 << 20

var errZipList = errors.New("its list of files is too long")

func openZip(content *io.SectionReader) (*zip.Reader, error) {
	reader := &boundedReader{content: content, left: maxZipListBytes}
	archive, err := zip.NewReader(reader, content.Size())
	reader.left = math.MaxInt64
	return archive, err
}

// A boundedReader fails once it has been asked for so many bytes.
type boundedReader struct {
	content io.ReaderAt
	left    int64
}

func (r *boundedReader) ReadAt(data []byte, offset int64) (int, error) {
	r.left -= int64(len(data))
	if r.left < 0 {
		return 0, errZipList
	}
	return r.content.ReadAt(data, offset)
}
