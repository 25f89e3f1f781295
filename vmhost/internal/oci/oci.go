// Package oci reads container images from registries and from files. They are
// untrusted: every size has a limit, and every layer is checked against its digest.
package oci

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/berth-sh/berth/protocol"
)

const (
	// MaxBytes bounds all of an image's layers together, packed or not.
	MaxBytes     = 10 << 30
	maxLayers    = 256
	maxJSONBytes = 4 << 20
	maxWindow    = 128 << 20 // of zstd
)

var platform = v1.Platform{OS: "linux", Architecture: "amd64"}

// Image is an image whose layers are yet to be read.
type Image struct {
	// Digest is that of its configuration, which is its id in Docker.
	Digest        string
	Env           map[string]string
	User, Workdir string
	Shell         []string
	// HasTriggers says that it has ONBUILD instructions.
	HasTriggers bool

	blobs   []blob
	digests []v1.Hash // of the layers, once unpacked
	left    int64     // of MaxBytes, unpacked
}

// A blob opens a layer as it is stored.
type blob = func() (io.ReadCloser, error)

func newImage(rawConfig []byte, blobs []blob) (*Image, error) {
	var config v1.ConfigFile
	if err := json.Unmarshal(rawConfig, &config); err != nil {
		return nil, fmt.Errorf("the image's configuration cannot be read: %w", err)
	}
	digests := config.RootFS.DiffIDs
	switch {
	case config.OS != platform.OS || config.Architecture != platform.Architecture:
		theirs := config.OS + "/" + config.Architecture
		return nil, fmt.Errorf("the image is for %.40q, and a guest is %s", theirs, platform.String())
	case len(blobs) > maxLayers:
		return nil, fmt.Errorf("the image has %d layers; the limit is %d", len(blobs), maxLayers)
	case len(blobs) != len(digests):
		return nil, fmt.Errorf("the image has %d layers, and its configuration names %d", len(blobs), len(digests))
	}
	img := &Image{
		Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(rawConfig)), Env: map[string]string{},
		User: config.Config.User, Workdir: config.Config.WorkingDir, blobs: blobs, digests: digests, left: MaxBytes,
		Shell: config.Config.Shell, HasTriggers: len(config.Config.OnBuild) > 0,
	}
	for _, pair := range config.Config.Env {
		if name, value, ok := strings.Cut(pair, "="); ok {
			img.Env[name] = value
		}
	}
	return img, nil
}

func (img *Image) Layers() int { return len(img.blobs) }

// LayerDigest returns that of a layer's tar, which ReadLayer checks.
func (img *Image) LayerDigest(n int) string { return img.digests[n].String() }

// ReadLayer gives apply a layer as a tar, counting from the lowest at zero.
// If it fails, nothing that apply has read may be kept.
func (img *Image) ReadLayer(ctx context.Context, n int, apply func(io.Reader) error) error {
	stored, err := img.blobs[n]()
	if err != nil {
		return err
	}
	defer stored.Close()
	plain, err := unpack(stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	hash := sha256.New()
	layer := io.TeeReader(&bounded{ctx, plain, &img.left}, hash)
	if err := apply(layer); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, layer); err != nil {
		return err
	}
	if want := img.digests[n]; hex.EncodeToString(hash.Sum(nil)) != want.Hex {
		return fmt.Errorf("it is damaged: its digest is not %s", want)
	}
	return nil
}

// unpack undoes gzip or zstd, and passes anything else through.
func unpack(stored io.Reader) (io.ReadCloser, error) {
	in := bufio.NewReaderSize(stored, 256<<10)
	start, _ := in.Peek(4) // a failure comes again with the next read
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		return gzip.NewReader(in)
	case bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")):
		decoder, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}

var errTooLarge = fmt.Errorf("an image may have at most %d GiB", MaxBytes>>30)

// bounded fails once its context has ended, or more than left has been read.
type bounded struct {
	ctx  context.Context
	from io.Reader
	left *int64
}

func (b *bounded) Read(p []byte) (int, error) {
	if err := context.Cause(b.ctx); err != nil {
		return 0, err
	}
	n, err := b.from.Read(p)
	*b.left -= int64(n)
	if *b.left < 0 {
		return 0, errTooLarge
	}
	return n, err
}

// CheckReference returns a problem unless the text can name an image in a registry.
func CheckReference(text string) error {
	if _, err := name.ParseReference(text); err != nil {
		return protocol.ErrInvalidRequest.Errorf(
			`image %.200q is not a reference such as "docker.io/library/alpine:3"`, text)
	}
	return nil
}

// RegistryOf returns the host that a reference, which has been checked, names or implies.
func RegistryOf(reference string) string {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return ""
	}
	return ref.Context().RegistryStr()
}

func areFor(credentials protocol.RegistryCredentials, ref name.Reference) bool {
	if credentials.Username+credentials.Password == "" {
		return false
	}
	own, err := name.NewRegistry(credentials.Host)
	return credentials.Host == "" || err == nil && strings.EqualFold(own.RegistryStr(), ref.Context().RegistryStr())
}

// Pull returns an image in a registry, whose layers can be read while ctx lasts. Every request,
// for tokens and after redirects too, goes through transport. The host's own credentials are never used.
func Pull(
	ctx context.Context, transport http.RoundTripper, reference string, credentials protocol.RegistryCredentials,
) (*Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	auth := authn.Anonymous
	if areFor(credentials, ref) {
		auth = &authn.Basic{Username: credentials.Username, Password: credentials.Password}
	}
	pulled, err := remote.Image(ref, remote.WithContext(ctx), remote.WithTransport(transport), remote.WithAuth(auth),
		remote.WithPlatform(platform), remote.WithUserAgent("berth"))
	if err != nil {
		return nil, err
	}
	manifest, err := pulled.Manifest()
	if err != nil {
		return nil, err
	}
	// The library reads no more of a blob than the manifest gives as its size, unless that is negative.
	if size := manifest.Config.Size; size < 0 || size > maxJSONBytes {
		return nil, fmt.Errorf("the image's configuration may have at most %d MiB", maxJSONBytes>>20)
	}
	var blobs []blob
	left := int64(MaxBytes)
	for _, described := range manifest.Layers {
		left -= described.Size
		if described.Size < 0 || left < 0 {
			return nil, errTooLarge
		}
		blobs = append(blobs, func() (io.ReadCloser, error) {
			layer, err := pulled.LayerByDigest(described.Digest)
			if err != nil {
				return nil, err
			}
			return layer.Compressed()
		})
	}
	config, err := pulled.RawConfigFile()
	if err != nil {
		return nil, err
	}
	return newImage(config, blobs)
}
