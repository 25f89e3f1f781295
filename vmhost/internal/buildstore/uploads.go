package buildstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/vmhost/internal/bucket"
)

const (
	maxUploadBytes = protocol.MaxContextBytes
	// maxUploadsBytes bounds a tenant's uploads together. The oldest make room for a new one.
	maxUploadsBytes = 8 << 30
	maxArriving     = 64 // of one tenant at once
	// uploadLife counts from an upload's first byte.
	uploadLife = 3 * time.Hour
	// sendWithin ends an upload's writes while those of a tenant that has been deleted are still erased.
	sendWithin = 2 * time.Hour
	partBytes  = 4 << 20
)

// upload is a tar, in parts. Until it is whole, Bytes is the most that it may come to.
type upload struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Bytes   int64     `json:"bytes"`
	Whole   bool      `json:"whole,omitempty"`
	BeganAt time.Time `json:"began_at"`
}

func (u *upload) expired() bool { return time.Since(u.BeganAt) > uploadLife }

func (u *upload) late() bool { return time.Since(u.BeganAt) > sendWithin }

func (u *upload) partKey(tenant string, offset int64) string {
	return fmt.Sprintf("%s%s/%d", prefix(tenant), u.ID, offset/partBytes)
}

var (
	errUploadTooLarge = protocol.ErrTooLarge.Errorf("an upload may have at most %d GiB", maxUploadBytes>>30)
	errUploadTooSlow  = protocol.ErrLimitExceeded.Errorf("the upload took more than %s", sendWithin)
)

// Upload stores length bytes, or any number for -1. Once they are whole, they replace an earlier upload of the name.
func (s *Store) Upload(ctx context.Context, tenant, name string, from io.Reader, length int64) (err error) {
	if length > maxUploadBytes {
		return errUploadTooLarge
	}
	u := upload{ID: uuid.NewString(), Name: name, Bytes: length, BeganAt: time.Now().UTC()}
	if length < 0 {
		u.Bytes = maxUploadBytes
	}
	if err := s.update(ctx, tenant, func(x *index) error { return x.reserve(u) }); err != nil {
		return err
	}
	size, err := s.putParts(ctx, tenant, u, from)
	if u.late() {
		return errUploadTooSlow // and it expires
	}
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	if err != nil {
		_ = s.update(ending, tenant, func(x *index) error { // or it expires
			x.Uploads = slices.DeleteFunc(x.Uploads, func(other *upload) bool { return other.ID == u.ID })
			return nil
		})
		return err
	}
	return s.update(ending, tenant, func(x *index) error { return x.complete(u.ID, size) })
}

func (x *index) reserve(u upload) error {
	x.Uploads = append(x.Uploads, &u)
	for {
		var total int64
		var arriving int
		for _, kept := range x.Uploads {
			total += kept.Bytes
			if !kept.Whole {
				arriving++
			}
		}
		if arriving <= maxArriving && total <= maxUploadsBytes && len(x.Uploads) <= protocol.MaxBuildUploads {
			return nil
		}
		oldest := slices.IndexFunc(x.Uploads, func(kept *upload) bool { return kept.Whole })
		if oldest < 0 || arriving > maxArriving {
			return protocol.ErrLimitExceeded.Errorf(
				"a tenant may send %d uploads at once, of %d GiB in all", maxArriving, maxUploadsBytes>>30)
		}
		x.Uploads = slices.Delete(x.Uploads, oldest, oldest+1)
	}
}

// complete leaves earlier uploads of the name to expire, since a build may be reading one.
func (x *index) complete(id string, size int64) error {
	i := slices.IndexFunc(x.Uploads, func(u *upload) bool { return u.ID == id })
	if i < 0 {
		return errUploadTooSlow
	}
	x.Uploads[i].Bytes = size
	x.Uploads[i].Whole = true
	return nil
}

func (s *Store) putParts(ctx context.Context, tenant string, u upload, from io.Reader) (size int64, err error) {
	var part bytes.Buffer
	for {
		part.Reset()
		n, err := part.ReadFrom(io.LimitReader(from, partBytes))
		switch {
		case err != nil:
			return 0, protocol.ErrInvalidRequest.Errorf("the upload did not arrive whole")
		case u.late():
			return 0, errUploadTooSlow
		case size+n > u.Bytes:
			return 0, errUploadTooLarge
		case n == 0:
			return size, nil
		}
		if err := s.put(ctx, tenant, u.partKey(tenant, size), part.Bytes()); err != nil {
			return 0, err
		}
		size += n
	}
}

// OpenUpload returns the newest whole upload of a name.
func (s *Store) OpenUpload(ctx context.Context, tenant, name string) (io.Reader, error) {
	x, _, err := s.read(ctx, tenant)
	if err != nil {
		return nil, err
	}
	for _, u := range slices.Backward(x.Uploads) {
		if u.Name == name && u.Whole {
			return &uploadReader{ctx: ctx, store: s, tenant: tenant, upload: u}, nil
		}
	}
	return nil, missingUpload(name)
}

func missingUpload(name string) error {
	return protocol.ErrInvalidRequest.Errorf("the upload %s was never sent, or is no longer kept; send it again", name)
}

type uploadReader struct {
	ctx     context.Context
	store   *Store
	tenant  string
	upload  *upload
	fetched int64
	part    []byte // what has yet to be read of it
}

func (r *uploadReader) Read(into []byte) (int, error) {
	if len(r.part) == 0 {
		if r.fetched >= r.upload.Bytes {
			return 0, io.EOF
		}
		part, _, err := r.store.get(r.ctx, r.tenant, r.upload.partKey(r.tenant, r.fetched))
		if errors.Is(err, bucket.ErrNotFound) {
			return 0, missingUpload(r.upload.Name)
		}
		if err != nil {
			return 0, fmt.Errorf("%w: %w", protocol.ErrUnavailable.Errorf("the upload cannot be fetched"), err)
		}
		r.part = part
		r.fetched += partBytes
	}
	n := copy(into, r.part)
	r.part = r.part[n:]
	return n, nil
}
