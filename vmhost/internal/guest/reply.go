package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// maxReplyTokens leaves room for a full page of files or matches. Without it, one message
// of empty list entries would decode to a hundred times its size.
const maxReplyTokens = 48 * protocol.MaxListedFiles

func (reply *Reply) UnmarshalJSON(data []byte) error {
	tokens := json.NewDecoder(bytes.NewReader(data))
	tokens.UseNumber()
	for count := 0; len(data) > maxReplyTokens; count++ {
		if _, err := tokens.Token(); err != nil {
			break
		}
		if count == maxReplyTokens {
			return ErrGarbled
		}
	}
	type fields Reply
	return json.Unmarshal(data, (*fields)(reply))
}

// refusals are the codes that an agent may use. It cannot, for instance, declare its session deleted.
var refusals = []protocol.Code{
	protocol.ErrProgramNotFound, protocol.ErrCwdNotFound, protocol.ErrUserNotFound,
	protocol.ErrStartFailed, protocol.ErrProcessEnded, protocol.ErrLimitExceeded, protocol.ErrTooLarge,
	protocol.ErrFileNotFound, protocol.ErrFileExists, protocol.ErrNotAFile, protocol.ErrNotAFolder,
	protocol.ErrFolderNotEmpty, protocol.ErrPermissionDenied, protocol.ErrPathNotAllowed, protocol.ErrDiskFull,
	protocol.ErrInvalidArchive, protocol.ErrInvalidRange, protocol.ErrInvalidRequest, protocol.ErrConflict,
	protocol.ErrPortClosed, protocol.ErrFileChanged, protocol.ErrNoMatch, protocol.ErrManyMatches,
	protocol.ErrLanguageUnavailable,
}

// Reply reads the agent's reply.
func (s *Stream) Reply() (Reply, error) {
	var reply Reply
	if err := s.ReceiveJSON(&reply); err != nil {
		return Reply{}, err
	}
	return reply.checked()
}

func (reply Reply) checked() (Reply, error) {
	switch {
	case reply.Code == "":
		return reply, reply.checkReports()
	case slices.Contains(refusals, reply.Code):
		return Reply{}, reply.Code.Errorf("%.1000s", strings.ToValidUTF8(reply.Detail, "?"))
	}
	return Reply{}, fmt.Errorf("the agent failed: %.1000q", reply.Detail)
}

// checkReports reports [ErrGarbled] for a pid, a status or a list of changes that no guest could have.
func (reply Reply) checkReports() error {
	if reply.PID < 0 || reply.PID > math.MaxInt32 {
		return fmt.Errorf("%w: an impossible pid", ErrGarbled)
	}
	if s := reply.Status; s != nil {
		least := min(s.PeakMemory, s.DiskUsed, s.DiskRead, s.DiskWritten, s.Memory, s.Cache)
		if len(s.Ports) > MaxPorts || slices.ContainsFunc(s.Ports, impossiblePort) || least < 0 {
			return fmt.Errorf("%w: an impossible status", ErrGarbled)
		}
	}
	if c := reply.Changes; c != nil && (len(c.Paths) > MaxChanges || slices.ContainsFunc(c.Paths, impossibleChange)) {
		return fmt.Errorf("%w: impossible changes", ErrGarbled)
	}
	return nil
}

func impossiblePort(port int) bool { return port < 1 || port > math.MaxUint16 }

func impossibleChange(name string) bool {
	return len(name) > MaxChangedPath || !path.IsAbs(name) || path.Clean(name) != name || strings.Contains(name, "\x00")
}

// CheckPart reports [ErrGarbled] unless the reply announces just the part of a file that was asked for.
// Nil asks for all.
func (reply Reply) CheckPart(asked *Range) error {
	if !possibleFile(reply.Info) {
		return fmt.Errorf("%w: an impossible file", ErrGarbled)
	}
	offset, length := asked.Within(reply.Info.Size)
	if reply.Offset != offset || reply.Length != length || asked != nil && length <= 0 {
		return fmt.Errorf("%w: a part of a file that was not asked for", ErrGarbled)
	}
	return nil
}

var fileTypes = []protocol.FileType{protocol.TypeFile, protocol.TypeFolder, protocol.TypeSymlink, protocol.TypeOther}

func possibleFile(f *protocol.FileInfo) bool {
	if f == nil {
		return false
	}
	_, modeErr := strconv.ParseUint(f.Mode, 8, 12)
	_, zone := f.ModifiedAt.Zone() // JSON reads some zones that it cannot write
	return strings.HasPrefix(f.Path, "/") && f.Name != "" && slices.Contains(fileTypes, f.Type) &&
		min(f.Size, int64(f.UID), int64(f.GID)) >= 0 && modeErr == nil && len(f.Mode) <= 4 && zone == 0 &&
		(f.Version == "" || protocol.ValidFileVersion(f.Version)) && possibleDetails(f.Details)
}

func possibleDetails(d *protocol.FileDetails) bool {
	if d == nil || d.Resolved == nil {
		return true
	}
	_, modeErr := strconv.ParseUint(d.Resolved.Mode, 8, 12)
	return possiblePath(d.Resolved.Path) && slices.Contains(fileTypes, d.Resolved.Type) && modeErr == nil
}
