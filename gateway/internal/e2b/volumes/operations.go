package volumes

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"

	"github.com/berth-sh/berth/gateway/internal/backend"
	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

func stat(r request) (any, error) {
	info, err := r.Stat(r.ctx, r.path)
	if err != nil {
		return nil, err
	}
	return r.entryOf(info), nil
}

func listFolder(r request) (any, error) {
	files, err := r.List(r.ctx, r.path, r.Depth)
	entries := []entry{}
	for i := range files {
		if e := r.entryOf(&files[i]); e.Path != "/lost+found" {
			entries = append(entries, e)
		}
	}
	return entries, err
}

func remove(r request) (any, error) {
	if r.Path == "/" {
		return nil, protocol.ErrInvalidRequest.Errorf("a volume's root cannot be removed")
	}
	if _, err := r.Stat(r.ctx, r.path); err != nil {
		return nil, err
	}
	return nil, r.RemoveAll(r.ctx, r.path)
}

func download(r request) (any, error) {
	response, err := r.Download(r.ctx, r.path, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	w := r.c.Response()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(response.ContentLength, 10))
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusOK)
	_, err = io.Copy(frontend.NewDownload(w, false), response.Body)
	return nil, err
}

// maker returns the files as the owner of what the request makes. Without force, the path must be new, in a folder
// that exists.
func (r request) maker() (backend.Files, error) {
	files := r.Files
	files.Mode, files.IfAbsent = r.options.Mode, !r.Force
	if r.hasOwner() {
		files.User = r.owner(defaultOwner, defaultOwner)
	}
	if r.Force {
		return files, nil
	}
	_, err := r.Stat(r.ctx, r.path)
	if err == nil {
		return files, protocol.ErrFileExists.Errorf("%.200q already exists, and force is not set", r.Path)
	}
	if errors.Is(err, protocol.ErrFileNotFound) {
		_, err = r.Stat(r.ctx, path.Dir(r.path))
	}
	return files, err
}

func makeFolder(r request) (any, error) {
	files, err := r.maker()
	if err != nil {
		return nil, err
	}
	info, err := files.MakeFolder(r.ctx, r.path)
	if err != nil {
		return nil, err
	}
	return r.entryOf(info), nil
}

func upload(r request) (any, error) {
	files, err := r.maker()
	if err != nil {
		return nil, err
	}
	body := frontend.NewUpload(r.c)
	defer body.Stop()
	info, err := files.Upload(r.ctx, r.path, body, protocol.AttributeChange{})
	if err != nil {
		return nil, err
	}
	return r.applyMetadata(info) // a file that was replaced has kept its owner
}

func changeMetadata(r request) (any, error) {
	info, err := r.Stat(r.ctx, r.path)
	if err != nil {
		return nil, err
	}
	return r.applyMetadata(info)
}

// applyMetadata uses programs, since no file route changes an owner. They follow no link: the path has been resolved.
func (r request) applyMetadata(info *protocol.FileInfo) (any, error) {
	mode := r.options.Mode
	if mode != nil && info.Type == protocol.TypeSymlink {
		return nil, protocol.ErrInvalidRequest.Errorf("%.200q is a link, which has no mode", r.Path)
	}
	var commands [][]string
	if owner := r.owner(info.UID, info.GID); owner != fmt.Sprintf("%d:%d", info.UID, info.GID) {
		commands = append(commands, []string{"chown", "-h", owner, info.Path})
	}
	// A new owner clears the setuid bit. With five digits, a folder's is cleared too.
	if mode != nil && (commands != nil || uint64(*mode) != r.entryOf(info).Mode) {
		commands = append(commands, []string{"chmod", fmt.Sprintf("%05o", *mode), info.Path})
	}
	if commands == nil {
		return r.entryOf(info), nil
	}
	for _, argv := range commands {
		if err := r.run(argv); err != nil {
			return nil, err
		}
	}
	r.path = info.Path
	return stat(r)
}

func (r request) run(argv []string) error {
	const quotedBytes = 500
	command := protocol.ProcessRequest{Argv: argv, Cwd: "/"}
	if r.Sudo {
		command.User = "0"
	}
	process, err := r.Caller.StartProcess(r.ctx, r.Session, command)
	if err != nil {
		return err
	}
	result, err := r.Caller.Wait(r.ctx, r.Session, process.ID, quotedBytes)
	if err == nil && (result.ExitCode == nil || *result.ExitCode != 0) {
		return protocol.ErrConflict.Errorf("%s failed: %q", argv[0], strings.TrimSpace(result.Stderr))
	}
	return err
}
