package guest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// transferTo returns the host's end of a transfer whose other end is act.
func transferTo(t *testing.T, timeout time.Duration, act func(*Stream)) *Transfer {
	stream, err := connect(t, func(_ Request, s *Stream) { act(s) }).Open(Request{})
	must(t, err)
	transfer := NewTransfer(stream, timeout)
	t.Cleanup(transfer.Close)
	return transfer
}

func sendAndListen(messages ...Message) func(*Stream) {
	return func(s *Stream) {
		for _, m := range messages {
			_ = s.Send(m)
		}
		for err := error(nil); err == nil; {
			_, err = s.Receive()
		}
	}
}

func TestTransferCarriesSeveralWindowsEachWay(t *testing.T) {
	transfer := transferTo(t, 0, func(s *Stream) {
		agent := NewTransfer(s, 0)
		defer agent.Close()
		data, _ := io.ReadAll(agent)
		n, _ := agent.Write(data)
		_ = agent.End()
		_ = agent.SendReply(Reply{Length: int64(n)})
	})
	sent := make([]byte, 3*transferWindow+1)
	rand.Read(sent)
	_, err := transfer.Write(sent)
	must(t, errors.Join(err, transfer.End()))
	got, err := io.ReadAll(transfer)
	must(t, err)
	if reply, err := transfer.Reply(); err != nil || reply.Length != int64(len(sent)) || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes, %+v and %v", len(got), reply, err)
	}
}

func TestTransferThatIsCutKeepsItsDataAndItsRefusal(t *testing.T) {
	transfer := transferTo(t, 0, func(s *Stream) {
		_ = s.Send(Message{Kind: KindData, Data: []byte("half")})
		_ = s.SendJSON(KindJSON, Reply{Code: protocol.ErrDiskFull})
	})
	if got, err := io.ReadAll(transfer); string(got) != "half" || !errors.Is(err, ErrLinkLost) {
		t.Errorf("read %q, %v", got, err)
	}
	if _, err := transfer.Reply(); !errors.Is(err, protocol.ErrDiskFull) {
		t.Errorf("the reply is %v", err)
	}
}

func TestTransferWritesOneWindowToASilentAgentAndGivesUp(t *testing.T) {
	n, err := transferTo(t, 50*time.Millisecond, sendAndListen()).Write(make([]byte, 2*transferWindow))
	if n > transferWindow || !errors.Is(err, ErrLinkLost) {
		t.Errorf("wrote %d bytes, %v", n, err)
	}
}

func TestAbortFreesAWaitingTransfer(t *testing.T) {
	transfer, why := transferTo(t, 0, sendAndListen()), errors.New("the caller has gone")
	go transfer.Abort(why)
	if _, err := transfer.Read(make([]byte, 1)); !errors.Is(err, why) {
		t.Errorf("got %v", err)
	}
}

func TestTransferRefusesWhatMakesNoProgress(t *testing.T) {
	data := Message{Kind: KindData, Data: make([]byte, MaxData)}
	end := Message{Kind: KindDataEnd}
	reply := Message{Kind: KindJSON, Data: []byte("{}")}
	for name, messages := range map[string][]Message{
		"data past the window": slices.Repeat([]Message{data}, transferWindow/MaxData+1),
		"data after the end":   {end, data},
		"empty data":           {{Kind: KindData}},
		"a second end":         {end, end},
		"a third reply":        {reply, reply, reply},
		"an ack of nothing":    {{Kind: KindDataAck}},
		"an ack of the unsent": {{Kind: KindDataAck, Offset: 1}},
		"output":               {{Kind: KindOutput}},
	} {
		t.Run(name, func(t *testing.T) {
			transfer := transferTo(t, 0, func(s *Stream) {
				for _, m := range messages {
					_ = s.Send(m)
				}
			})
			if <-transfer.received; !errors.Is(transfer.err, ErrGarbled) {
				t.Errorf("got %v", transfer.err)
			}
		})
	}
}

func TestFullPageOfFilesIsAReply(t *testing.T) {
	link := protocol.FileInfo{Path: "/a", Name: "a", Type: protocol.TypeSymlink, Mode: "777", Target: "b"}
	page := slices.Repeat([]protocol.FileInfo{link}, protocol.MaxListedFiles)
	data, err := json.Marshal(Reply{List: &protocol.FileList{Files: page, NextCursor: "a"}})
	must(t, err)
	var reply Reply
	must(t, json.Unmarshal(data, &reply))
	must(t, reply.CheckOutcome(File{Op: OpList}))
}

func TestOnlyThePartAskedForIsTaken(t *testing.T) {
	info := &protocol.FileInfo{Path: "/a", Name: "a", Type: protocol.TypeFile, Mode: "644", Size: 10}
	for _, c := range []struct {
		asked          *Range
		offset, length int64
		taken          bool
	}{
		{nil, 0, 10, true},
		{nil, 0, 9, false},
		{&Range{2, 4}, 2, 3, true},
		{&Range{2, 4}, 0, 3, false},
		{&Range{2, math.MaxInt64}, 2, 8, true},
		{&Range{-3, math.MaxInt64}, 7, 3, true},
		{&Range{-30, math.MaxInt64}, 0, 10, true},
		{&Range{12, 20}, 12, -2, false},
	} {
		if err := (Reply{Info: info, Offset: c.offset, Length: c.length}).CheckPart(c.asked); (err == nil) != c.taken {
			t.Errorf("%d bytes at %d for %v: %v", c.length, c.offset, c.asked, err)
		}
	}
}
