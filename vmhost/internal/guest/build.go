package guest

// Export asks for what the machine has changed in its root file system since the last export, as an OCI layer. It
// kills every process first, and undoes the step's mounts. Its stream turns into a [Transfer]: the tar flows, and
// then the agent replies.
type Export struct {
	// Tmp includes /tmp.
	Tmp bool `json:"tmp,omitempty"`
}

// Import lays a tar over the root file system, which the next export does not repeat. Its stream turns into a
// [Transfer]: the tar flows, and then the agent replies. A folder comes before what it holds, and no name leads
// through a link.
type Import struct {
	// Source, unless empty, names a folder out of the steps' sight that is emptied, and takes the tar instead.
	Source string `json:"source,omitempty"`
}

// TypeRemoved is the type of an entry of an [Import] whose path is gone.
const TypeRemoved = 'R'

// SourceEntry is the file or folder in an [Import]'s source that a [StepMount] shows.
const SourceEntry = "content"

// StepMount hides a path until the next export. It is a secret's file if it has Secret, else what was imported as
// Source, else an empty tmpfs. Its stream turns into a [Transfer] with no data.
type StepMount struct {
	Target   string `json:"target"`
	Source   string `json:"source,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Bytes bounds a tmpfs. Zero is the kernel's default.
	Bytes int64 `json:"bytes,omitempty"`

	Secret []byte `json:"secret,omitempty"`
	Mode   uint32 `json:"mode,omitempty"`
	UID    uint32 `json:"uid,omitempty"`
	GID    uint32 `json:"gid,omitempty"`
}
