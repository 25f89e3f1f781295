package httpapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// cellAnswer is how a caller wants to be told of a cell.
type cellAnswer struct {
	stream bool
	after  int64
	most   int
}

func readCellAnswer(c echo.Context) (answer cellAnswer, err error) {
	answer.stream, err = strconv.ParseBool(cmp.Or(c.QueryParam("stream"), "false"))
	if err != nil {
		return answer, protocol.ErrInvalidRequest.Errorf("stream must be true or false")
	}
	answer.after, err = strconv.ParseInt(cmp.Or(c.Request().Header.Get("Last-Event-ID"), "0"), 10, 64)
	if err != nil || answer.after < 0 {
		return answer, protocol.ErrInvalidRequest.Errorf("Last-Event-ID must be the id of an event")
	}
	_, answer.most, err = cluster.ReadWait(c.QueryParams())
	return answer, err
}

// findCell starts the request's cell, or names the one in its path.
func (r route) findCell(c echo.Context, caller *backend.Caller) (cell *protocol.Cell, err error) {
	if r.op == protocol.OpGetCell {
		cell = &protocol.Cell{ID: c.Param("cell")}
		cell.Generation, err = strconv.Atoi(cmp.Or(c.QueryParam("generation"), "0"))
		if err != nil {
			return nil, protocol.ErrInvalidRequest.Errorf("generation must be a whole number")
		}
		return cell, nil
	}
	request := r.request(c)
	request.Body, err = frontend.ReadBody(c)
	if err != nil {
		return nil, err
	}
	err = caller.Fetch(c.Request().Context(), request, &cell)
	return cell, err
}

// answerCell answers with a cell's events as they come, or with the whole of it at its end.
func (r route) answerCell(c echo.Context, caller *backend.Caller) error {
	answer, err := readCellAnswer(c)
	if err != nil {
		return err
	}
	cell, err := r.findCell(c, caller)
	if err != nil {
		return err
	}
	w := &slowAnswer{response: c.Response(), contentType: "application/json"}
	beat := "\n"
	if answer.stream {
		w.contentType, beat = "text/event-stream", ":\n\n"
	}
	// A caller who has gone ends the request's context.
	stop := cluster.Heartbeat(r.heartbeat, func() { _, _ = fmt.Fprint(w, beat) })
	err = writeCell(c, caller, cell, answer, w)
	stop()
	if err != nil && c.Response().Committed { // the status is fixed, so a failure can only break the connection
		panic(http.ErrAbortHandler)
	}
	return err
}

func writeCell(c echo.Context, caller *backend.Caller, cell *protocol.Cell, answer cellAnswer, w *slowAnswer) error {
	ctx, session := c.Request().Context(), c.Param("id")
	if !answer.stream {
		execution, err := caller.WaitCell(ctx, session, cell, answer.most)
		if err != nil {
			return err
		}
		return json.NewEncoder(w).Encode(execution)
	}
	return caller.FollowCell(ctx, session, cell, answer.after, func(event protocol.CellEvent) error {
		data, err := json.Marshal(event)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(w, "event: %s\nid: %d\ndata: %s\n\n", event.Type, event.ID, data)
		return err
	})
}

// slowAnswer sends each write at once and whole, and its headers only with the first.
type slowAnswer struct {
	response    *echo.Response
	contentType string
	mu          sync.Mutex
}

func (w *slowAnswer) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.response.Committed {
		header := w.response.Header()
		header.Set("Content-Type", w.contentType)
		header.Set("Cache-Control", "no-store")
		header.Set("Content-Security-Policy", "sandbox; default-src 'none'")
		header.Set("X-Accel-Buffering", "no")
	}
	return frontend.NewDownload(w.response, true).Write(data)
}
