package cluster

import (
	"context"
	"strings"
)

// PreviewOriginHeader carries a [PreviewOrigin] from a gateway to a host.
const PreviewOriginHeader = "Berth-Preview-Origin"

// PreviewOrigin is where a caller reaches previews, such as "https://{port}-{session}.example.net".
type PreviewOrigin string

// PreviewLabel stands for the first label of a preview's host name in a [PreviewOrigin].
const PreviewLabel = "{port}-{session}"

// SessionLabel spells a session's id for a host name. A certificate's name cannot have its '_'.
func SessionLabel(session string) string { return strings.Replace(session, "_", "-", 1) }

// Of returns the origin of one session's previews, in which "{port}" is left.
func (o PreviewOrigin) Of(session string) string {
	return strings.Replace(string(o), "{session}", SessionLabel(session), 1)
}

// Split returns the scheme, and what follows the first label: a domain, and perhaps a port.
func (o PreviewOrigin) Split() (scheme, domain string) {
	scheme, domain, _ = strings.Cut(string(o), "://"+PreviewLabel+".")
	return scheme, domain
}

type previewOriginKey struct{}

// WithPreviewOrigin returns a context for the work of a caller who reaches previews at origin.
func WithPreviewOrigin(ctx context.Context, origin PreviewOrigin) context.Context {
	return context.WithValue(ctx, previewOriginKey{}, origin)
}

// PreviewOriginFrom returns what [WithPreviewOrigin] was given, if anything.
func PreviewOriginFrom(ctx context.Context) PreviewOrigin {
	origin, _ := ctx.Value(previewOriginKey{}).(PreviewOrigin)
	return origin
}

// PortUse is what a connection to a port is for, which decides how it keeps its session awake.
type PortUse string

// PortUseParameter carries a [PortUse] from a gateway to a host.
const PortUseParameter = "use"

const (
	// PortPlain is a job, and each of its bytes is activity.
	PortPlain PortUse = ""
	// PortStream is a page's WebSocket or event stream. It is a job, but its heartbeats are no activity.
	PortStream PortUse = "stream"
	// PortHotReload is how a dev server tells a page of edits. It is neither a job nor activity.
	PortHotReload PortUse = "hot_reload"
)
