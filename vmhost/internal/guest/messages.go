// Package guest is the link between a vmhost and the agent in one machine.
//
// A link is a multiplexer over the machine's one byte stream. It is held through a
// checkpoint. Every restore ends it, so nothing of a process may live only in a link:
// each request is safe to repeat, and each byte stream is acknowledged and resumed by offset.
//
// The host opens a stream, sends a [Request] and reads a [Reply]. It trusts
// nothing that comes back. The agent opens streams only to reach its [Egress].
package guest

import (
	"slices"
	"time"

	"github.com/berth-sh/berth/protocol"
)

// Version is the agent's side of this package. Agents are frozen inside
// snapshots, so a host keeps speaking every version that was ever released.
const Version = 3

// Windows: how many bytes a sender may have unacknowledged. A terminal's is
// small so that little stands between Ctrl-C and the prompt.
const (
	TerminalWindow = 128 << 10
	PipeWindow     = 512 << 10
	InputWindow    = 256 << 10
	// AckEvery spares a keystroke an acknowledgement of its own.
	AckEvery = 32 << 10
)

// Key names a process to the agent. It is never reused within a session.
type Key uint64

// TemplateStartKey is that of a template's start command, which a base may already run.
// Like those of a base's other processes, it is out of the way of sessions' keys.
const TemplateStartKey Key = 1<<62 + 100

// Run returns the key of a service's nth run after its first.
func (k Key) Run(n int) Key { return k + Key(n)<<32 }

// Request opens a stream. Exactly one field is set.
type Request struct {
	Hello  *Hello    `json:"hello,omitempty"`
	Status *Clock    `json:"status,omitempty"`
	Start  *Start    `json:"start,omitempty"`
	Follow *Follow   `json:"follow,omitempty"`
	Signal *Signal   `json:"signal,omitempty"`
	File   *File     `json:"file,omitempty"`
	Settle *struct{} `json:"settle,omitempty"`
	// Flush writes every disk's cache, so that a snapshot's disks stand without its memory.
	Flush *struct{} `json:"flush,omitempty"`
	// Thawed follows a hold. It sets the clock, and lets go the writers that a flush keeps waiting.
	Thawed *Clock `json:"thawed,omitempty"`
	// Secrets replaces all of the session's secret files.
	Secrets *Secrets `json:"secrets,omitempty"`
	// Processes replaces the limit of that name in the hello. Version 1 does not know it.
	Processes int `json:"processes,omitempty"`
	// PreviewOrigin replaces that of the hello. Version 1 does not know it.
	PreviewOrigin string `json:"preview_origin,omitempty"`
	// EndContext kills the kernel of a [Cell]'s context, and forgets that.
	EndContext Key `json:"end_context,omitempty"`
	// Changes asks what has changed in the workspace since it was last asked.
	Changes *struct{} `json:"changes,omitempty"`
	// Export and Import carry changes to the root file system, and StepMounts surround one step of a build.
	// A build always starts a machine with today's agent.
	Export     *Export     `json:"export,omitempty"`
	Import     *Import     `json:"import,omitempty"`
	StepMounts []StepMount `json:"step_mounts,omitempty"`
	// Egress has no reply. While its stream is open, the agent may use the link as a [Host].
	Egress *struct{} `json:"outside,omitempty"`
	// Port turns its stream into a [Conn] to that port of the guest.
	Port int `json:"port,omitempty"`
}

// Reply answers a request.
type Reply struct {
	Code   protocol.Code `json:"code,omitempty"`
	Detail string        `json:"detail,omitempty"`

	Version int                    `json:"version,omitempty"`
	PID     int                    `json:"pid,omitempty"` // of a process that has started, from version 3
	Status  *Status                `json:"status,omitempty"`
	Info    *protocol.FileInfo     `json:"info,omitempty"`
	List    *protocol.FileList     `json:"list,omitempty"`
	Found   *protocol.SearchResult `json:"found,omitempty"`
	Changes *Changes               `json:"changes,omitempty"`
	// Resolved is the host's answer to a lookup.
	Resolved Resolved `json:"resolved,omitzero"`
	// Offset and Length are the part of a file that follows.
	Offset int64 `json:"offset,omitempty"`
	Length int64 `json:"length,omitempty"`
}

// Clock is the host's time, which the guest adopts if it has drifted.
type Clock struct {
	Now time.Time `json:"now"`
}

// Hello is the first request on every link. It repairs what a restore leaves stale.
type Hello struct {
	Clock
	Seed     []byte `json:"seed"`
	Hostname string `json:"hostname"`
	// Processes is the most that may exist at once.
	Processes int `json:"processes"`
	// Rules bind the machine from the first hello that has them, for good.
	Rules Rules `json:"rules"`
	// Live lists the processes that the host will still follow. The agent forgets other ended ones.
	Live []Key `json:"live"`
	// Authority is the certificate, in PEM, that the guest is to trust.
	Authority string  `json:"authority,omitempty"`
	Secrets   Secrets `json:"secrets,omitzero"`
	// Mounts are the session's volumes. Every hello has them all.
	Mounts []Mount `json:"mounts,omitempty"`
	// PreviewOrigin, unless empty, goes in the [PreviewOriginFile].
	PreviewOrigin string `json:"preview_origin,omitempty"`
}

// Mount is a volume in one of the machine's slots.
// Its place among a hello's mounts decides which: see devices.Slots.
type Mount struct {
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Secrets is the secret files of a session. Any other that the agent holds for the session is removed.
type Secrets struct {
	Files []SecretFile `json:"files,omitempty"`
	// Keep lists the processes whose own secret files stay.
	Keep []Key `json:"keep,omitempty"`
}

// SecretFile lies in SecretsFolder or, if it is a process's, in a folder there that is named by its key.
type SecretFile struct {
	Name string `json:"name"`
	Data []byte `json:"data"`
	Mode uint32 `json:"mode"`
	// ExpiresAt, unless zero, is when the agent removes it.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// SecretsFolder is on a tmpfs.
const SecretsFolder = "/run/secrets"

// Changes is some of the absolute paths that were made, changed or removed.
type Changes struct {
	Paths     []string `json:"paths"`
	Truncated bool     `json:"truncated,omitempty"`
}

// Rules is what a session forbids inside its guest.
type Rules struct {
	NoRoot       bool                `json:"no_root,omitempty"`
	ReadOnlyRoot bool                `json:"read_only_root,omitempty"`
	Files        protocol.FilePolicy `json:"files"`
}

// The most entries in Status.Ports and Changes.Paths, and the most bytes in one of those paths.
const (
	MaxPorts       = 64
	MaxChanges     = 200
	MaxChangedPath = 1024
)

// Status is what the idle rule needs to know, and what the guest has used.
type Status struct {
	// CPU is the total used by all processes but the agent.
	CPU time.Duration `json:"cpu"`
	// Jobs lists the terminals in which something other than a shell has the foreground.
	Jobs []Key `json:"jobs"`
	// Ports are the TCP ports on which anything but the agent listens.
	Ports []int `json:"ports,omitempty"`
	// PeakMemory is the most that all processes have used at once. DiskRead and DiskWritten count from the boot.
	PeakMemory  int64 `json:"peak_memory,omitempty"`
	DiskUsed    int64 `json:"disk_used,omitempty"`
	DiskRead    int64 `json:"disk_read,omitempty"`
	DiskWritten int64 `json:"disk_written,omitempty"`
	// Memory is what is in use now, without Cache, which the kernel can free. Older agents report neither.
	Memory int64 `json:"memory,omitempty"`
	Cache  int64 `json:"cache,omitempty"`
	// Writes changes whenever a file may have been written, and means nothing else. Version 1 has only DiskWritten.
	Writes uint64 `json:"writes,omitempty"`
	// Reboot says that root has asked for one.
	Reboot bool `json:"reboot,omitempty"`
}

// Start starts a process, unless its key exists. With neither Command nor Argv it is the user's shell.
type Start struct {
	Key     Key               `json:"key"`
	Command string            `json:"command,omitempty"`
	Argv    []string          `json:"argv,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Stdin   bool              `json:"stdin,omitempty"`
	PTY     *protocol.Size    `json:"pty,omitempty"`
	Watch   *protocol.Watch   `json:"watch,omitempty"`
	Cell    *Cell             `json:"cell,omitempty"`
	// PreferHome is as in a [protocol.ProcessRequest]. Version 3 is the first to know it.
	PreferHome bool `json:"prefer_home,omitempty"`
	// Shell names the state that Command starts from. OwnEnv lists the names in Env that override it.
	Shell  string   `json:"shell,omitempty"`
	OwnEnv []string `json:"own_env,omitempty"`
	// ShellUsed says that the shell has had a command. If the agent lacks it, it went with an earlier machine.
	ShellUsed bool `json:"shell_used,omitempty"`
	// Secrets are files that go when the process ends.
	Secrets []SecretFile `json:"secrets,omitempty"`
	// SecretEnv lists the names in Env whose values a named shell must not keep.
	SecretEnv []string `json:"secret_env,omitempty"`
	// CPU, unless zero, is how much the process tree may use.
	CPU time.Duration `json:"cpu,omitempty"`
}

// Follow turns its stream into the process's [Message] traffic, with no reply.
// Output resumes at Offsets (stdout, stderr), and the windows start at Acked.
type Follow struct {
	Key     Key      `json:"key"`
	Offsets [2]int64 `json:"offsets"`
	Acked   [2]int64 `json:"acked"`
}

// Signal goes to a terminal's foreground job or a command's process group. It
// is the one request that is not safe to repeat.
type Signal struct {
	Key  Key    `json:"key"`
	Name string `json:"name"`
}

// Exit is how a process ended.
type Exit struct {
	Code        int           `json:"code"`
	Signal      string        `json:"signal,omitempty"`
	OutOfMemory bool          `json:"out_of_memory,omitempty"`
	OutOfCPU    bool          `json:"out_of_cpu,omitempty"`
	CPU         time.Duration `json:"cpu"`
	PeakMemory  int64         `json:"peak_memory"`
}

// FileOp is what a [File] request does.
type FileOp string

// The operations. The last five have data: the agent replies, the data flows, and it replies again.
const (
	OpStat   FileOp = "stat"
	OpList   FileOp = "list"
	OpFind   FileOp = "find"
	OpSearch FileOp = "search"
	OpMkdir  FileOp = "mkdir"
	OpMove   FileOp = "move"
	OpRemove FileOp = "remove"
	OpRead   FileOp = "read"
	OpPack   FileOp = "pack"
	OpWrite  FileOp = "write"
	OpUnpack FileOp = "unpack"
	OpEdit   FileOp = "edit"
)

// Changes reports whether the operation is one that writes.
func (op FileOp) Changes() bool {
	return !slices.Contains([]FileOp{OpStat, OpList, OpFind, OpSearch, OpRead, OpPack}, op)
}

// File turns its stream into a [Transfer]. It does not outlive the link.
type File struct {
	Op        FileOp  `json:"op"`
	Path      string  `json:"path"`
	User      string  `json:"user,omitempty"`
	To        string  `json:"to,omitempty"`
	Mode      *uint32 `json:"mode,omitempty"`
	Recursive bool    `json:"recursive,omitempty"`
	Cursor    string  `json:"cursor,omitempty"`
	Range     *Range  `json:"range,omitempty"`
	// Limit is the most bytes that an archive may unpack to, or that a file may have to be edited or hashed.
	Limit int64 `json:"limit,omitempty"`

	// Version 1 knows none of the rest: see [Link.CheckFile].

	// Depth is how many levels a recursive list has, and Count how many entries or matches a page has.
	Depth     int      `json:"depth,omitempty"`
	Count     int      `json:"count,omitempty"`
	Globs     []string `json:"globs,omitempty"`
	Exclude   []string `json:"exclude,omitempty"`
	Gitignore bool     `json:"gitignore,omitempty"`
	Search    Search   `json:"search,omitzero"`
	// WithVersion asks a stat or a read for the file's version.
	WithVersion bool `json:"with_version,omitempty"`
	// IfVersion and IfAbsent are the conditions of a write. An edit may have the first.
	IfVersion string `json:"if_version,omitempty"`
	IfAbsent  bool   `json:"if_absent,omitempty"`
	// OldBytes is how much of an edit's data is the old text. The rest is the new.
	OldBytes int `json:"old_bytes,omitempty"`

	// Version 2 knows none of the rest.

	// Sudo gives the user root's rights over files. What is made still belongs to the user.
	Sudo bool `json:"sudo,omitempty"`
	// Within, unless empty, narrows the session's file policy to a folder.
	Within string `json:"within,omitempty"`
	// WithDetails asks for the details of each file in the reply.
	WithDetails bool `json:"with_details,omitempty"`
	// Attributes is what a write does to the file's extended attributes.
	Attributes protocol.AttributeChange `json:"attributes,omitzero"`
}

// Range is the bytes from First through Last. A negative First counts from the end.
type Range struct {
	First int64 `json:"first"`
	Last  int64 `json:"last"`
}

// Within returns where the range starts in a file of that size, and its length. A nil range is the whole file.
func (r *Range) Within(size int64) (offset, length int64) {
	if r == nil {
		return 0, size
	}
	offset = r.First
	if offset < 0 {
		offset = max(0, size+offset)
	}
	return offset, min(r.Last, size-1) + 1 - offset
}
