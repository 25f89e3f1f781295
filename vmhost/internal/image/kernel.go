package image

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/therootcompany/xz" // has the x86 branch filter, which kernels are packed with
)

// MaxKernelBytes bounds a kernel or a module, packed or not.
const MaxKernelBytes = 256 << 20

const (
	elfMagic  = "\x7fELF"
	gzipMagic = "\x1f\x8b"
	lz4Magic  = "\x02\x21\x4c\x18" // the legacy framing
	xzMagic   = "\xfd7zXZ\x00"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// Offsets in a bzImage, from the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
)

// Boot is a kernel and its modules.
type Boot struct {
	Release string
	// Own is true unless the kernel is the default template's.
	Own bool
	// The contents of KernelFile, ModulesFile and LoadableFile.
	kernel, modules, loadable []byte
}

// Boot returns what the image boots.
func (i Image) Boot() (Boot, error) {
	info, err := i.Info()
	if err != nil {
		return Boot{}, err
	}
	kernel, err := os.ReadFile(i.Kernel())
	if err != nil {
		return Boot{}, err
	}
	modules, err := os.ReadFile(i.path(ModulesFile))
	if err != nil {
		return Boot{}, err
	}
	loadable, err := os.ReadFile(i.path(LoadableFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Boot{}, err
	}
	return Boot{Release: info.Kernel, Own: info.OwnKernel, kernel: kernel, modules: modules, loadable: loadable}, nil
}

var banner = regexp.MustCompile(`Linux version ([0-9][!-~]{0,63}) `)

// WithKernel replaces the kernel with a bzImage or an ELF file. The modules stay only if it is of the same release.
func (b Boot) WithKernel(file []byte) (Boot, error) {
	unpack := unpackELF
	if len(file) > headerMagicAt && hasMagic(file[headerMagicAt:], "HdrS") {
		unpack = extractELF
	}
	kernel, err := unpack(file)
	if err != nil {
		return Boot{}, fmt.Errorf("the kernel must be a bzImage or a vmlinux: %w", err)
	}
	match := banner.FindSubmatch(kernel)
	if match == nil {
		return Boot{}, errors.New("the kernel does not say which version of Linux it is")
	}
	if string(match[1]) != b.Release {
		b.modules, b.loadable = cpioTrailer.header(), nil
	}
	return Boot{Release: string(match[1]), Own: true, kernel: kernel, modules: b.modules, loadable: b.loadable}, nil
}

// extractELF returns the kernel inside a bzImage, so that a guest need not unpack it.
func extractELF(vmlinuz []byte) ([]byte, error) {
	if len(vmlinuz) < payloadLengthAt+4 || !hasMagic(vmlinuz[headerMagicAt:], "HdrS") {
		return nil, errors.New("not a bzImage")
	}
	start := (int64(vmlinuz[setupSectorsAt])+1)*512 + int64(binary.LittleEndian.Uint32(vmlinuz[payloadOffsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(vmlinuz[payloadLengthAt:]))
	if end > int64(len(vmlinuz)) || end-start < 4 {
		return nil, errors.New("the bzImage is cut short")
	}
	// The payload ends with its unpacked size, which only gzip counts as its own.
	payload, size := vmlinuz[start:end], binary.LittleEndian.Uint32(vmlinuz[end-4:])
	if !hasMagic(payload, gzipMagic) {
		payload = payload[:len(payload)-4]
	}
	elf, err := unpackELF(payload)
	if err != nil {
		return nil, err
	}
	if len(elf) != int(size) {
		return nil, fmt.Errorf("unpacked %d bytes, and the bzImage promises %d", len(elf), size)
	}
	return elf, nil
}

// unpackELF returns the ELF file that data is, or holds compressed.
func unpackELF(data []byte) ([]byte, error) {
	var r io.Reader = bytes.NewReader(data)
	var err error
	switch {
	case hasMagic(data, gzipMagic):
		r, err = gzip.NewReader(r)
	case hasMagic(data, lz4Magic):
		r = lz4.NewReader(r)
	case hasMagic(data, xzMagic):
		r, err = xz.NewReader(r, MaxKernelBytes)
	case hasMagic(data, zstdMagic):
		r, err = zstd.NewReader(r, zstd.WithDecoderConcurrency(1)) // starts no goroutine
	}
	if err != nil {
		return nil, err
	}
	elf, err := io.ReadAll(io.LimitReader(r, MaxKernelBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(elf) > MaxKernelBytes:
		return nil, fmt.Errorf("it unpacks to over %d MiB", MaxKernelBytes>>20)
	case !hasMagic(elf, elfMagic):
		return nil, errors.New("not an ELF file, plain or packed with gzip, lz4, xz or zstd")
	}
	return elf, nil
}

func hasMagic(data []byte, magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }
