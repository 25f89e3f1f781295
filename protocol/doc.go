// Package protocol defines what travels between Berth and its clients: the
// bodies of the HTTP API, its errors, and the frames of the berth.v1 socket.
// It depends on the standard library only. docs/reference/protocol.md is its specification.
package protocol
