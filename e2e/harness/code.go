package harness

import (
	"slices"
	"strings"
	"testing"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/client"
)

type Code = protocol.CodeRequest

func (b Box) TryCell(t testing.TB, request Code) (*protocol.Execution, error) {
	return b.Client.RunCode(Bounded(t), b.ID, request, client.CodeOptions{})
}

// Cell runs a cell that must end with the status.
func (b Box) Cell(t testing.TB, request Code, status protocol.CellStatus) *protocol.Execution {
	t.Helper()
	execution, err := b.TryCell(t, request)
	Must(t, err)
	if execution.Status != status {
		t.Fatalf("%.200q ended as %s, want %s; stdout %.500q, stderr %.500q, error %+v",
			request.Code, execution.Status, status, execution.Stdout, execution.Stderr, execution.Error)
	}
	return execution
}

// Shows runs a cell that must succeed, and whose stdout and then value must be the text.
func (b Box) Shows(t testing.TB, request Code, text string) *protocol.Execution {
	t.Helper()
	execution := b.Cell(t, request, protocol.CellOK)
	shown := execution.Stdout
	if i := slices.IndexFunc(execution.Results, protocol.CellResult.Main); i >= 0 {
		shown += execution.Results[i].Text(protocol.MIMEText)
	}
	if strings.TrimSpace(shown) != text {
		t.Fatalf("%.200q showed %.500q and %.500q, want %q", request.Code, shown, execution.Stderr, text)
	}
	return execution
}

// BeginCell returns once a cell has printed something. The function that it returns waits for its end.
func (b Box) BeginCell(t testing.TB, request Code) (wait func() *protocol.Execution) {
	t.Helper()
	printed, ended := make(signalWriter, 1), make(chan struct{})
	var execution *protocol.Execution
	var err error
	ctx := Bounded(t)
	go func() {
		defer close(ended)
		execution, err = b.Client.RunCode(ctx, b.ID, request, client.CodeOptions{Stdout: printed})
	}()
	select {
	case <-printed:
	case <-ended:
		t.Fatalf("%.200q ended early: %+v, %v", request.Code, execution, err)
	}
	return func() *protocol.Execution {
		t.Helper()
		<-ended
		Must(t, err)
		return execution
	}
}

type signalWriter chan struct{}

func (w signalWriter) Write(data []byte) (int, error) {
	select {
	case w <- struct{}{}:
	default:
	}
	return len(data), nil
}
