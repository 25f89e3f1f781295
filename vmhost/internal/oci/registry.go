package oci

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/berth-sh/berth/protocol"
)

// CheckReference returns a problem unless the text can name an image in a registry.
func CheckReference(text string) error {
	if _, err := name.ParseReference(text); err != nil {
		return protocol.ErrInvalidRequest.Errorf(
			`image %.200q is not a reference such as "docker.io/library/alpine:3"`, text)
	}
	return nil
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
	if credentials != (protocol.RegistryCredentials{}) {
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
	var blobs []func() (io.ReadCloser, error)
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
