package devices

// The first argument of the agent in a gVisor sandbox: to serve the link, or to do nothing until it is killed.
const (
	SandboxArgument = "sandbox"
	IdleArgument    = "idle"
)

// The agent's descriptors for the two pipes of the link.
const (
	LinkInput  = 3
	LinkOutput = 4
)

// After LargeFilesArgument, the descriptor LargeFiles has data for the root's files: see package largefiles.
const (
	LargeFilesArgument = "large-files"
	LargeFiles         = 5
)

// A sandbox starts with these mounts, which the agent hides.
const (
	SandboxMounts = "/dev/.berth"
	// AgentMount has AgentProgram and the image's defaults.
	AgentMount   = SandboxMounts + "/agent"
	AgentProgram = "berth-agent"
	// TemplateMount is the root without its writable layer.
	TemplateMount = SandboxMounts + "/template"
	EmptyMount    = SandboxMounts + "/empty"
)
