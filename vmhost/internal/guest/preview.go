package guest

const (
	// SessionFolder is a tmpfs in which the agent tells programs about their session.
	SessionFolder = "/run/berth"
	// PreviewOriginFile, in that folder, holds the origin of the session's previews, with "{port}" for the port.
	PreviewOriginFile = "preview-origin"
	// PreviewOriginVersion is the first [Version] that writes it.
	PreviewOriginVersion = 2
)
