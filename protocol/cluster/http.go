package cluster

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/text"
)

// ReadBody returns a body of at most [protocol.MaxBodyBytes].
func ReadBody(r *http.Request) ([]byte, error) {
	tooLarge := protocol.ErrTooLarge.Errorf("the request's body may have at most %d bytes", protocol.MaxBodyBytes)
	if r.ContentLength > protocol.MaxBodyBytes {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, protocol.MaxBodyBytes+1))
	switch {
	case err != nil:
		return nil, protocol.ErrInvalidRequest.Errorf("the request's body did not arrive whole")
	case len(body) > protocol.MaxBodyBytes:
		return nil, tooLarge
	}
	return body, nil
}

// ReadJSON decodes a request's body, where none is an empty object. An unknown
// field is refused, since ignoring one such as a limit would be unsafe.
func ReadJSON(r *http.Request, into any) error {
	body, err := ReadBody(r)
	if err != nil {
		return err
	}
	body = bytes.TrimSpace(text.Decode(body))
	if len(body) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(into)
	if mistake, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mistake.Field == "" {
			return protocol.ErrInvalidRequest.Errorf("the body must be a JSON object")
		}
		return protocol.ErrInvalidRequest.Errorf("field %.80q cannot be a JSON %.40s", mistake.Field, mistake.Value)
	}
	if err != nil {
		reason := strings.TrimPrefix(err.Error(), "json: ")
		return protocol.ErrInvalidRequest.Errorf("the body is not what this route takes: %.300s", reason)
	}
	if decoder.InputOffset() != int64(len(body)) {
		return protocol.ErrInvalidRequest.Errorf("the body has more after its JSON object")
	}
	return nil
}

func WriteJSON(w http.ResponseWriter, status int, value any) {
	if w.Header().Get("Content-Type") == "" {
		w.Header().Set("Content-Type", "application/json")
	}
	var body bytes.Buffer
	if json.NewEncoder(&body).Encode(value) != nil {
		WriteProblem(w, protocol.ErrInternal.Errorf("the answer cannot be written as JSON"))
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(body.Len()))
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // fails only if the caller has gone
}

func WriteProblem(w http.ResponseWriter, problem *protocol.Problem) {
	w.Header().Set("Content-Type", protocol.ProblemContentType)
	if problem.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(problem.RetryAfter))
	}
	if problem.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	WriteJSON(w, problem.Status, problem)
}

// Refuse answers a request with a problem. After refusing an upload it goes on
// reading for a moment: closing on unread bytes resets the connection, and the
// sender would then see that in place of the problem.
func Refuse(w http.ResponseWriter, r *http.Request, problem *protocol.Problem) {
	const linger = 2 * time.Second
	if r.Method != http.MethodPut || r.ContentLength == 0 {
		WriteProblem(w, problem)
		return
	}
	control := http.NewResponseController(w)
	w.Header().Set("Connection", "close")
	WriteProblem(w, problem)
	if control.Flush() != nil {
		return
	}
	if control.SetReadDeadline(time.Now().Add(linger)) == nil {
		_, _ = io.Copy(io.Discard, r.Body)
	}
}

// ReadWait returns whether a request waits for a process's result, and how many bytes of each stream that may hold.
func ReadWait(query url.Values) (wait bool, most int, err error) {
	wait, err = strconv.ParseBool(cmp.Or(query.Get("wait"), "false"))
	if err != nil {
		return false, 0, protocol.ErrInvalidRequest.Errorf("wait must be true or false")
	}
	most, err = strconv.Atoi(cmp.Or(query.Get("max_output"), strconv.Itoa(protocol.DefaultResultBytes)))
	if err != nil || most < 0 || most > protocol.MaxResultBytes {
		return false, 0, protocol.ErrInvalidRequest.Errorf(
			"max_output must be a number of bytes from 0 to %d", protocol.MaxResultBytes)
	}
	return wait, most, nil
}
