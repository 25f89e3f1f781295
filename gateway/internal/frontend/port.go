package frontend

import (
	"net/http"
	"time"

	"github.com/berth-sh/berth/protocol/cluster"
)

// PortOpener lets one front end have the previews serve host names of its own, which need no link.
// id is what such a name has in place of a session's id. Both results are nil for an id that is not that front end's.
// It takes its own credentials out of the request.
type PortOpener func(r *http.Request, id string) (*OpenPort, error)

// OpenPort is who a request for a guest's port counts as, and until when.
type OpenPort struct {
	cluster.Principal
	ExpiresAt time.Time
	// Host, unless empty, is the Host that the guest's server sees. ${PORT} in it stands for the port.
	Host string
}
