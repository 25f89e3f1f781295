package archive

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// A tar that lacks something says so in a last entry. To other programs it is a file, which tells their user.
// Berth knows it by its PAX comment, which no packed file has, whatever its name.
const (
	skippedName    = ".berth-skipped.json"
	skippedComment = "berth:skipped"
)

func writeSkipped(to *tar.Writer, skipped protocol.SkippedFiles) error {
	content, err := json.Marshal(skipped)
	if err != nil {
		return err
	}
	err = to.WriteHeader(&tar.Header{
		Typeflag: tar.TypeReg, Name: skippedName, Mode: 0o644, Size: int64(len(content)),
		ModTime: time.Now().Truncate(time.Second), PAXRecords: map[string]string{"comment": skippedComment},
	})
	if err != nil {
		return err
	}
	_, err = to.Write(content)
	return err
}

func isSkippedList(header *tar.Header) bool { return header.PAXRecords["comment"] == skippedComment }

func readSkipped(entry io.Reader, into *protocol.SkippedFiles) error {
	if err := json.NewDecoder(io.LimitReader(entry, protocol.MaxBodyBytes)).Decode(into); err != nil {
		return invalid(err)
	}
	return nil
}

// Copy passes a tar on unchanged. If that says that it lacks files, it then returns a [*protocol.SkippedError].
func Copy(to io.Writer, from io.Reader) error {
	from = io.TeeReader(from, to)
	entries := tar.NewReader(from)
	var skipped protocol.SkippedFiles
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && isSkippedList(header) {
			err = readSkipped(entries, &skipped)
		}
		if err != nil {
			return err
		}
	}
	if _, err := io.Copy(io.Discard, from); err != nil {
		return err
	}
	return skipped.Err()
}
