//go:build linux

package api

import (
	"net/http"
	"strconv"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
)

// number returns a query parameter that is a whole number from zero up.
func (r *request) number(name string, absent int64) (int64, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, protocol.ErrInvalidRequest.Errorf("%s must be a whole number from 0 up, not %.40q", name, text)
	}
	return n, nil
}

// pageSize returns the query's limit.
func (r *request) pageSize(absent, most int64) (int, error) {
	limit, err := r.number("limit", absent)
	if err != nil || limit < 1 || limit > most {
		return 0, protocol.ErrInvalidRequest.Errorf("limit must be a number from 1 to %d", most)
	}
	return int(limit), nil
}

// namePage returns the cursor and the size of a page of a list that is in order of name.
func (r *request) namePage() (cursor string, limit int, err error) {
	limit, err = r.pageSize(defaultPageSize, protocol.MaxPageSize)
	cursor = r.URL.Query().Get("cursor")
	if err != nil || cursor == "" {
		return cursor, limit, err
	}
	return cursor, limit, protocol.CheckName("cursor", cursor)
}

// flag returns a query parameter that is true or false.
func (r *request) flag(name string) (bool, error) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return false, nil
	}
	value, err := strconv.ParseBool(text)
	if err != nil {
		return false, protocol.ErrInvalidRequest.Errorf("%s must be true or false, not %.40q", name, text)
	}
	return value, nil
}

// ok answers with value, unless there is an error.
func (r *request) ok(value any, err error) error {
	if err == nil {
		cluster.WriteJSON(r.w, http.StatusOK, value)
	}
	return err
}

// created is ok for something new. Its location may be empty.
func (r *request) created(location string, value any, err error) error {
	if err != nil {
		return err
	}
	if location != "" {
		r.w.Header().Set("Location", location)
	}
	cluster.WriteJSON(r.w, http.StatusCreated, value)
	return nil
}

// done answers with no content, unless there is an error.
func (r *request) done(err error) error {
	if err == nil {
		r.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

// breakOff ends a response that has begun, in a way that no client takes for its end.
func (r *request) breakOff(err error) {
	r.log.Debug("response broken off", "error", err)
	_ = http.NewResponseController(r.w).Flush()
	panic(http.ErrAbortHandler)
}
