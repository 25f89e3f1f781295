package oci

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	maxMembers     = 10_000
	maxMemberName  = 512
	maxIndirection = 4 // of links, and of indexes within indexes
)

// archive is the files of a tar.
type archive struct {
	files map[string]*io.SectionReader
	links map[string]string
}

// ReadArchive returns the one image in a tar, plain or packed with gzip or zstd, of an
// OCI layout or from `docker save`. It copies the tar's files into the empty spool.
func ReadArchive(ctx context.Context, from io.Reader, spool *os.File) (*Image, error) {
	a, err := spoolArchive(ctx, from, spool)
	switch {
	case err != nil:
		return nil, err
	case a.files["manifest.json"] != nil:
		return a.saved()
	case a.files["index.json"] != nil:
		return a.layout("index.json", 0)
	}
	return nil, errors.New(
		"it has neither the index.json of an OCI layout nor the manifest.json of docker save at its top")
}

func spoolArchive(ctx context.Context, from io.Reader, spool *os.File) (archive, error) {
	a := archive{files: map[string]*io.SectionReader{}, links: map[string]string{}}
	packedLeft, plainLeft := int64(MaxBytes), int64(MaxBytes)
	plain, err := unpack(&bounded{ctx, from, &packedLeft})
	if err != nil {
		return a, err
	}
	defer plain.Close()
	in := tar.NewReader(&bounded{ctx, plain, &plainLeft})
	for count, offset := 0, int64(0); ; count++ {
		header, err := in.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a, nil
		case err != nil:
			return a, fmt.Errorf("it is not a whole tar: %w", err)
		case count == maxMembers || max(len(header.Name), len(header.Linkname)) > maxMemberName:
			return a, fmt.Errorf("it may have at most %d files, with names of %d bytes", maxMembers, maxMemberName)
		case header.Size > MaxBytes-offset:
			return a, errTooLarge
		}
		name := memberName(header.Name)
		switch header.Typeflag {
		case tar.TypeSymlink: // docker save links a layer that comes twice
			a.links[name] = memberName(path.Dir(name) + "/" + header.Linkname)
		case tar.TypeLink:
			a.links[name] = memberName(header.Linkname)
		case tar.TypeReg:
			size, err := io.Copy(spool, in)
			if err != nil {
				return a, fmt.Errorf("%.200q: %w", name, err)
			}
			a.files[name] = io.NewSectionReader(spool, offset, size)
			offset += size
		}
	}
}

func memberName(name string) string { return path.Clean("/" + name)[1:] }

func (a archive) open(name string) (*io.SectionReader, error) {
	target := memberName(name)
	for range maxIndirection {
		if file := a.files[target]; file != nil {
			return io.NewSectionReader(file, 0, file.Size()), nil
		}
		target = a.links[target]
	}
	return nil, fmt.Errorf("it lacks the file %.200q", name)
}

func (a archive) read(name string) ([]byte, error) {
	file, err := a.open(name)
	if err != nil {
		return nil, err
	}
	if file.Size() > maxJSONBytes {
		return nil, fmt.Errorf("%.200q may have at most %d MiB", name, maxJSONBytes>>20)
	}
	data, err := io.ReadAll(file)
	if err == nil && path.Dir(name) == "blobs/sha256" && fmt.Sprintf("%x", sha256.Sum256(data)) != path.Base(name) {
		err = fmt.Errorf("%.200q is damaged: it has another digest", name)
	}
	return data, err
}

func (a archive) decode(name string, into any) error {
	data, err := a.read(name)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%.200q cannot be read: %w", name, err)
	}
	return nil
}

func (a archive) image(configFile string, layerFiles []string) (*Image, error) {
	config, err := a.read(configFile)
	if err != nil {
		return nil, err
	}
	var blobs []blob
	for _, name := range layerFiles {
		blobs = append(blobs, func() (io.ReadCloser, error) {
			file, err := a.open(name)
			return io.NopCloser(file), err
		})
	}
	return newImage(config, blobs)
}

func (a archive) saved() (*Image, error) {
	var images []struct {
		Config string
		Layers []string
	}
	if err := a.decode("manifest.json", &images); err != nil {
		return nil, err
	}
	if len(images) != 1 {
		return nil, fmt.Errorf("it holds %d images; save just one", len(images))
	}
	return a.image(images[0].Config, images[0].Layers)
}

func blobFile(of v1.Descriptor) string { return "blobs/" + of.Digest.Algorithm + "/" + of.Digest.Hex }

func (a archive) layout(indexFile string, depth int) (*Image, error) {
	var index v1.IndexManifest
	if err := a.decode(indexFile, &index); err != nil {
		return nil, err
	}
	fitting := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
		return d.Platform != nil && !d.Platform.Satisfies(platform)
	})
	// One image may be listed once for each of its tags.
	fitting = slices.CompactFunc(fitting, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest })
	if len(fitting) != 1 {
		return nil, fmt.Errorf("it holds %d images for %s; save just one", len(fitting), platform.String())
	}
	if fitting[0].MediaType.IsIndex() {
		if depth == maxIndirection {
			return nil, fmt.Errorf("its indexes may nest at most %d deep", maxIndirection)
		}
		return a.layout(blobFile(fitting[0]), depth+1)
	}
	var manifest v1.Manifest
	if err := a.decode(blobFile(fitting[0]), &manifest); err != nil {
		return nil, err
	}
	var layers []string
	for _, described := range manifest.Layers {
		layers = append(layers, blobFile(described))
	}
	return a.image(blobFile(manifest.Config), layers)
}
