package protocol

// PipeWindow is the most credit that the owner of a [Pipe] may have outstanding, and still resume after any cut.
const PipeWindow = 1 << 20

// Pipe ties a process to one attachment, its owner. The process waits for the owner to read, even while that is
// away, and is hung up on when it detaches. A command's output goes to nobody else, and is neither masked nor kept.
type Pipe struct {
	// Writer is the name under which the owner attaches.
	Writer string `json:"writer"`
	// Timeout is how long the owner may be away, in time awake, before it counts as detached. Zero is the default.
	Timeout Duration `json:"timeout,omitempty"`
}

// Validate returns a problem that names the first thing wrong with p.
func (p *Pipe) Validate() error {
	if p.Timeout < 0 {
		return ErrInvalidRequest.Errorf("pipe.timeout cannot be negative")
	}
	return CheckName("pipe.writer", p.Writer)
}
