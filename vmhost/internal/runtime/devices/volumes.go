package devices

import "strconv"

// VolumeMounts is where a sandbox starts with its volumes, until the agent moves them to their targets.
const VolumeMounts = "/dev/.volumes"

// VolumeMount returns the first place of a volume, by its index among the mounts.
func VolumeMount(index int) string { return VolumeMounts + "/" + strconv.Itoa(index) }

// FirstVolumeImage is the agent's descriptor, at a boot, for the ext4 of the first writable volume. The others follow.
const FirstVolumeImage = LinkOutput + 1

// ConvertArgument is the agent's first in a sandbox that only converts a disk. The second is a conversion.
const ConvertArgument = "convert"

// The conversions.
const (
	// ToEROFS takes an ext4.
	ToEROFS = "erofs"
	// ToExt4 takes a volume's last ext4, and the tar, the pages' metadata and the pages of a checkpoint of its tmpfs.
	ToExt4 = "ext4"
)

// The agent's descriptors in a conversion.
const (
	// ConvertOutcome is a pipe that gets one line: why the conversion failed, or nothing.
	ConvertOutcome    = 3
	ConvertOutput     = 4
	ConvertFirstInput = 5
)
