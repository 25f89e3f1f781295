//go:build linux

package agent

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/archive"
	"github.com/berth-sh/berth/protocol/filetree"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

func notAFile(path string) error {
	return protocol.ErrNotAFile.Errorf("%q is not a plain file; a folder travels as an archive", path)
}

// explainContent names the file of which a problem speaks as "it".
func explainContent(path string, err error) error {
	if problem, ok := errors.AsType[*protocol.Problem](err); ok {
		return problem.Code.Errorf("%q: %s", path, problem.Detail)
	}
	return err
}

// content opens nothing but a plain file, since opening a device may itself do something.
func (h handle) content() (*filetree.Content, error) {
	info, err := h.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, notAFile(h.real)
	}
	content, err := filetree.Measure(os.OpenFile(h.alias(), filetree.ReadFlags, 0))
	return content, explainContent(h.real, err)
}

// whileWanted is a reader that fails once the caller has left.
type whileWanted struct {
	from     io.Reader
	transfer *guest.Transfer
}

func (r whileWanted) Read(p []byte) (int, error) {
	if err := r.transfer.Err(); err != nil {
		return 0, protocol.ErrInterrupted.Errorf("the caller has left: %v", err)
	}
	return r.from.Read(p)
}

// versionOf is allowed only where reading is, since a version confirms a guess at the content.
func (r fileRequest) versionOf(e entry) (string, error) {
	if err := r.exportable.check(e.path()); err != nil {
		return "", err
	}
	content, err := filetree.Open(e.Root, e.name)
	if err != nil {
		return "", explainContent(e.path(), err)
	}
	defer content.Close()
	return r.hash(content)
}

func (r fileRequest) hash(content *filetree.Content) (string, error) {
	if err := r.checkSize(content); err != nil {
		return "", err
	}
	hash := sha256.New()
	_, err := io.Copy(hash, whileWanted{io.NewSectionReader(content, 0, content.Size()), r.transfer})
	return hex.EncodeToString(hash.Sum(nil)), err
}

func (r fileRequest) checkSize(content *filetree.Content) error {
	if content.Size() > r.Limit {
		return protocol.ErrTooLarge.Errorf("the session's limits.file_mib allows %d bytes in one file", r.Limit)
	}
	return nil
}

func (r fileRequest) read() (guest.Reply, error) {
	h, err := resolveIn(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer h.Close()
	content, err := h.content()
	if err != nil {
		return guest.Reply{}, err
	}
	defer content.Close()
	reply := guest.Reply{Info: describe(h.real, content.Info)}
	reply.Info.Size = content.Size()
	reply.Offset, reply.Length = r.Range.Within(content.Size())
	if r.Range != nil && reply.Length <= 0 {
		const outside = "the range is outside %q, which has %d bytes"
		return guest.Reply{}, protocol.ErrInvalidRange.Errorf(outside, h.real, content.Size())
	}
	// The version is taken first. If a program then writes to the file, a condition fails, and nothing is lost.
	if r.WithVersion {
		if reply.Info.Version, err = r.hash(content); err != nil {
			return guest.Reply{}, err
		}
	}
	return guest.Reply{}, r.send(reply, func(to io.Writer) error {
		_, err := io.Copy(to, io.NewSectionReader(content, reply.Offset, reply.Length))
		return err
	})
}

func (r fileRequest) pack() (guest.Reply, error) {
	dir, err := openFolder(r.exportable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	options := archive.Options{Skipped: &protocol.SkippedFiles{}, MaxBytes: r.Limit}
	if options.Walker, err = r.walker(dir, options.Skipped); err != nil {
		return guest.Reply{}, err
	}
	if _, err := dir.Stat("."); err != nil { // while it can still be refused
		return guest.Reply{}, err
	}
	pack := func(to io.Writer) error { return archive.PackWith(dir.Root, to, options) }
	return guest.Reply{}, r.send(guest.Reply{}, pack)
}

// send replies, and sends what produce writes. The reply that follows says whether that was all.
func (r fileRequest) send(first guest.Reply, produce func(io.Writer) error) error {
	if err := r.transfer.SendReply(first); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(r.transfer, 4*guest.BestData)
	err := produce(buffered)
	// The data is ended even after a failure, so that the host goes on to read the reason.
	flushErr := buffered.Flush()
	endErr := r.transfer.End()
	return cmp.Or(err, flushErr, endErr)
}

func (r fileRequest) unpack() (guest.Reply, error) {
	if _, err := makeFolders(r.writable, r.Path, ""); err != nil {
		return guest.Reply{}, err
	}
	dir, err := openFolder(r.writable, r.Path)
	if err != nil {
		return guest.Reply{}, err
	}
	defer dir.Close()
	if err := r.transfer.SendReply(guest.Reply{}); err != nil {
		return guest.Reply{}, err
	}
	err = archive.Unpack(dir.Root, r.transfer, r.Limit)
	// What a downloaded tar lacks is no failure of its upload.
	if _, lacking := errors.AsType[*protocol.SkippedError](err); err != nil && !lacking {
		return guest.Reply{}, err
	}
	_, err = io.Copy(io.Discard, r.transfer) // a tar may be padded
	return guest.Reply{}, err
}
