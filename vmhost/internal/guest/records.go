package guest

import (
	"bufio"
	"encoding/binary"
	"io"
)

// A serial port is not a connection: when the host hangs up, the guest gets
// some prefix of what was sent and often no end of file. So the host sends
// records (kind, length, payload, trailer), and starts each link with enough
// zeros to fill out any torn record. That record then lacks its trailer and is
// dropped, and the zeros left over are skipped. A recordOpen follows, with a
// nonce that the agent echoes once nothing more of the old link can be written.
// The host discards all before the echo, so that direction needs no framing.
const (
	recordOpen    = 1
	recordData    = 2
	recordTrailer = 0xA5

	maxRecordData = maxFrame + 64
	paddingBytes  = maxRecordData + 4
)

func appendRecord(buffer []byte, kind byte, payload []byte) []byte {
	buffer = binary.BigEndian.AppendUint16(append(buffer, kind), uint16(len(payload)))
	return append(append(buffer, payload...), recordTrailer)
}

// recordReader returns whole records, and nothing of torn ones.
type recordReader struct {
	from *bufio.Reader
}

func newRecordReader(r io.Reader) recordReader {
	return recordReader{bufio.NewReaderSize(r, 1<<16+4)}
}

// next returns a record whose payload is valid until the following call.
func (r recordReader) next() (kind byte, payload []byte, err error) {
	for {
		if kind, err = r.from.ReadByte(); err != nil {
			return 0, nil, err
		}
		if kind == 0 {
			r.skipPadding()
			continue
		}
		length, err := r.from.Peek(2)
		if err != nil {
			return 0, nil, err
		}
		size := 2 + int(binary.BigEndian.Uint16(length)) + 1
		record, err := r.from.Peek(size)
		if err != nil {
			return 0, nil, err
		}
		_, _ = r.from.Discard(size) // cannot fail after Peek
		if record[size-1] == recordTrailer {
			return kind, record[2 : size-1], nil
		}
	}
}

// skipPadding drops the zeros that have arrived, a word at a time: every link starts with very many.
func (r recordReader) skipPadding() {
	arrived, _ := r.from.Peek(r.from.Buffered())
	zeros := 0
	for zeros+8 <= len(arrived) && binary.NativeEndian.Uint64(arrived[zeros:]) == 0 {
		zeros += 8
	}
	_, _ = r.from.Discard(zeros) // cannot fail after Peek
}
