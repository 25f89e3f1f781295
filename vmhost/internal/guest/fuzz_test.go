package guest

import (
	"bytes"
	"errors"
	"net"
	"slices"
	"testing"
)

func payloads(wire []byte) (all [][]byte) {
	for records := newRecordReader(bytes.NewReader(wire)); ; {
		_, payload, err := records.next()
		if err != nil {
			return all
		}
		all = append(all, bytes.Clone(payload))
	}
}

func FuzzTornRecordIsDroppedAndTheNextIsRead(f *testing.F) {
	for cut := range uint16(9) {
		f.Add([]byte{recordTrailer, 0, recordOpen, 0, 0}, cut)
	}
	for _, cut := range []uint16{1, 2, 3, maxRecordData + 3} {
		f.Add(bytes.Repeat([]byte{recordTrailer}, maxRecordData), cut)
	}
	f.Fuzz(func(t *testing.T, payload []byte, cut uint16) {
		payload = payload[:min(len(payload), maxRecordData)]
		record := appendRecord(nil, recordData, payload)
		wire := slices.Concat(record, record[:int(cut)%len(record)], make([]byte, paddingBytes), record)
		if got := payloads(wire); !slices.EqualFunc(got, [][]byte{payload, payload}, bytes.Equal) {
			t.Errorf("got %.100q", got)
		}
	})
}

func FuzzRecordsHoldOnlyWhatWasSent(f *testing.F) {
	f.Add(appendRecord([]byte{0, 0}, recordOpen, []byte("nonce")))
	f.Add(slices.Concat([]byte{recordData, 0xff, 0xff}, bytes.Repeat([]byte{recordTrailer}, 1<<16)))
	f.Fuzz(func(t *testing.T, wire []byte) {
		for _, payload := range payloads(wire) {
			var found bool
			if _, wire, found = bytes.Cut(wire, appendRecord(nil, 0, payload)[1:]); !found {
				t.Fatalf("%.100q is not a whole record of the input", payload)
			}
		}
	})
}

// tape is a connection that reads back what was written to it.
type tape struct {
	net.Conn
	content bytes.Buffer
}

func (t *tape) Read(p []byte) (int, error)  { return t.content.Read(p) }
func (t *tape) Write(p []byte) (int, error) { return t.content.Write(p) }

func playing(wire []byte) *Stream { return &Stream{conn: &tape{content: *bytes.NewBuffer(wire)}} }

func FuzzMessagesEncodeAsTheyWereDecoded(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x0d{\"version\":1}"))
	f.Add([]byte("\x02\xff\xff\xff\xff\xff\xff\xff\xff\x00\x00\x00\x01x\x02"))
	f.Add(bytes.Repeat([]byte{0xff}, messageHeader))
	f.Fuzz(func(t *testing.T, wire []byte) {
		if _, err := playing(wire).Reply(); err != nil && len(err.Error()) > 16<<10 {
			t.Errorf("the guest made an error of %d bytes", len(err.Error()))
		}
		in, copied := playing(wire), new(tape)
		m, err := in.Receive()
		for out := (&Stream{conn: copied}); err == nil; m, err = in.Receive() {
			must(t, out.Send(m))
		}
		if !errors.Is(err, ErrLinkLost) && !errors.Is(err, ErrGarbled) || cap(in.incoming) > maxMessage {
			t.Errorf("ended with %v and a buffer of %d bytes", err, cap(in.incoming))
		}
		if !bytes.HasPrefix(wire, copied.content.Bytes()) {
			t.Errorf("got %.100q", copied.content.Bytes())
		}
	})
}
