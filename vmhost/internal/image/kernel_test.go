package image

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
)

// fakeELF has call instructions, which xz's x86 filter rewrites.
var fakeELF = []byte(elfMagic + strings.Repeat("\xe8\x10\x00\x00\x00 kernel text ", 5000))

func compress(t *testing.T, data []byte, program, aptPackage string, args ...string) []byte {
	t.Helper()
	cmd := command(t.Context(), need(t, program, aptPackage), append(args, "-c")...)
	cmd.Stdin = bytes.NewReader(data)
	packed, err := output(cmd)
	must(t, err)
	return []byte(packed)
}

func bzImage(payload []byte) []byte {
	const setupSectors, offset = 3, 100
	image := make([]byte, (setupSectors+1)*512+offset)
	image[setupSectorsAt] = setupSectors
	copy(image[headerMagicAt:], "HdrS")
	binary.LittleEndian.PutUint32(image[payloadOffsetAt:], offset)
	binary.LittleEndian.PutUint32(image[payloadLengthAt:], uint32(len(payload)))
	return append(append(image, payload...), "the decompressor"...)
}

func withSize(payload []byte, size int) []byte {
	return binary.LittleEndian.AppendUint32(bytes.Clone(payload), uint32(size))
}

func TestExtractELFReadsWhatTheKernelBuildWrites(t *testing.T) {
	for _, packer := range [][]string{
		{"gzip", "gzip", "-n"},
		{"lz4", "lz4", "-l"},
		{"xz", "xz-utils", "--check=crc32", "--x86", "--lzma2=dict=1MiB"},
		{"zstd", "zstd"},
	} {
		t.Run(packer[0], func(t *testing.T) {
			payload := compress(t, fakeELF, packer[0], packer[1], packer[2:]...)
			if packer[0] != "gzip" {
				payload = withSize(payload, len(fakeELF))
			}
			got, err := extractELF(bzImage(payload))
			must(t, err)
			if !bytes.Equal(got, fakeELF) {
				t.Error("the kernel changed on its way out")
			}
			if _, err := extractELF(bzImage(withSize(payload[:len(payload)/2], len(fakeELF)))); err == nil {
				t.Error("half a payload was accepted")
			}
		})
	}
}

func TestExtractELFRefusesDamage(t *testing.T) {
	for want, vmlinuz := range map[string][]byte{
		"not a bzImage":   fakeELF,
		"cut short":       bzImage(fakeELF)[:4000],
		"not an ELF file": bzImage([]byte("BZh91AY&SY")),
		"promises 7":      bzImage(withSize(fakeELF, 7)),
	} {
		_, err := extractELF(vmlinuz)
		wantError(t, err, want)
	}
}
