package guest

// Export asks for all that the machine has changed in its root file system, as
// an OCI layer. It kills every process first. Its stream turns into a
// [Transfer]: the tar flows, and then the agent replies.
type Export struct{}
