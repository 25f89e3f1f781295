package protocol

// Limits that are part of the protocol. docs/reference/limits.md lists the error past each.
const (
	MaxBodyBytes       = 1 << 20   // a JSON request body
	MaxClientFrame     = 256 << 10 // a frame sent by a client
	MaxServerFrame     = MaxScreenBytes + 1024
	MaxScreenBytes     = 4 << 20   // the payload of a screen frame
	MaxDataBytes       = 64 << 10  // the payload of any other data frame
	InputWindow        = 128 << 10 // input that a channel may have unacknowledged
	MaxCredit          = 16 << 20  // credit that a channel may have unspent
	MaxChannels        = 256       // open at once on one socket
	MaxCols            = 1000
	MaxRows            = 500
	MaxNameBytes       = 64 // the id of a process or a writer, a tenant, a metadata key
	MaxMetadata        = 32 // entries
	MaxMetadataText    = 512
	MaxTagBytes        = 256       // of a process
	MaxEnvBytes        = 64 << 10  // all names and values of one env
	MaxCommandBytes    = 120 << 10 // command, or all of argv
	MaxPathBytes       = 4096
	MaxPolicyPaths     = 32   // in each list of a FilePolicy
	MaxListedFiles     = 1000 // in one page of a folder
	MaxArchiveEntries  = 200_000
	DefaultResultBytes = 64 << 10 // of each stream in a Result
	MaxResultBytes     = 4 << 20
	MaxPageSize        = 200 // sessions in one page of the list
)
