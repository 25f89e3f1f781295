package guest

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"net"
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
	recordHold    = 3
	recordResume  = 4 // in place of a recordOpen; its echo is followed by one of the two answers
	recordTrailer = 0xA5

	resumeRefused, resumeAccepted = 0, 1

	maxRecordData = maxFrame + 64
	paddingBytes  = maxRecordData + 4
)

func appendRecord(buffer []byte, kind byte, payload []byte) []byte {
	buffer = binary.BigEndian.AppendUint16(append(buffer, kind), uint16(len(payload)))
	return append(append(buffer, payload...), recordTrailer)
}

// recordReader returns whole records, and nothing of torn ones.
type recordReader struct{ from *bufio.Reader }

func newRecordReader(r io.Reader) recordReader { return recordReader{bufio.NewReaderSize(r, 1<<16+4)} }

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

// maxStaleBytes bounds what is discarded while looking for the agent's echo.
const maxStaleBytes = 16 << 20

func handshake(conn net.Conn, kind byte) (io.Reader, error) {
	nonce := []byte(rand.Text())
	// The guest may be stuck writing old output, so read while writing.
	written := make(chan error, 1)
	go func() {
		_, err := conn.Write(appendRecord(make([]byte, paddingBytes), kind, nonce))
		written <- err
	}()
	incoming := bufio.NewReaderSize(conn, 64<<10)
	if err := discardThrough(incoming, nonce); err != nil {
		_ = conn.Close()
		<-written
		return nil, err
	}
	return incoming, <-written
}

func discardThrough(r *bufio.Reader, marker []byte) error {
	for range maxStaleBytes {
		head, err := r.Peek(len(marker))
		if err != nil {
			return err
		}
		if bytes.Equal(head, marker) {
			_, err := r.Discard(len(marker))
			return err
		}
		_, _ = r.Discard(1) // cannot fail after Peek
	}
	return ErrGarbled
}
