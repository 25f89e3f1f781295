package protocol

import "time"

// Usage is what a session has used since it was created. What a dead host had not stored is missing.
type Usage struct {
	AwakeSeconds float64 `json:"awake_seconds"`
	// The guest reports these five.
	CPUSeconds       float64 `json:"cpu_seconds"`
	PeakMemoryBytes  int64   `json:"peak_memory_bytes"`
	DiskUsedBytes    int64   `json:"disk_used_bytes"`
	DiskReadBytes    int64   `json:"disk_read_bytes"`
	DiskWrittenBytes int64   `json:"disk_written_bytes"`

	NetworkSentBytes     int64 `json:"network_sent_bytes"`
	NetworkReceivedBytes int64 `json:"network_received_bytes"`
	PackageBytes         int64 `json:"package_bytes"`
	// StoredBytes is the size of the packs that it needs in the bucket, which its forks may share.
	StoredBytes int64 `json:"stored_bytes"`
}

// A session's host keeps up to MaxSamples, one for each SampleEvery that it has been awake there.
const (
	SampleEvery = 5 * time.Second
	MaxSamples  = 720
)

// Metrics is the body of GET /v1/sessions/{id}/metrics, oldest first.
type Metrics struct {
	Samples []Sample `json:"samples"`
}

// Sample is what a guest reported at one time.
type Sample struct {
	At time.Time `json:"at"`
	// CPUPercent is its average since the sample before, where 100 is one core.
	CPUPercent float64 `json:"cpu_percent"`
	// MemoryBytes leaves out CacheBytes, which its kernel can free.
	MemoryBytes   int64 `json:"memory_bytes"`
	CacheBytes    int64 `json:"cache_bytes"`
	DiskUsedBytes int64 `json:"disk_used_bytes"`
}
