package fast

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"io"
	"mime/multipart"
	"net/textproto"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	. "github.com/berth-sh/berth/e2e/harness"
	"github.com/berth-sh/berth/protocol"
)

func (c *specCaller) callPorts() {
	c.ids["pid"], c.ids["port"] = "listener", "8000"
	handshake := specCall{headers: specHandshake(protocol.PortSubprotocol)}
	c.succeed("createPreview", 201, specCall{body: `{"port": 8000, "ttl": "5m"}`})
	c.fail("createPreview", protocol.ErrInvalidRequest, specCall{body: `{"port": 0}`})
	c.fail("openPort", protocol.ErrPortClosed, handshake)

	// The lookup is refused on the host, so that the session shows a refusal as well as a port.
	c.succeed("startProcess", 201, specCall{body: `{"id": "listener", "background": true,
		"argv": ["perl", "-MSocket", "-e",
		"gethostbyname 'refused.test'; socket S, PF_INET, SOCK_STREAM, 0;` +
		` bind S, pack_sockaddr_in(8000, INADDR_LOOPBACK); listen S, 1; sleep"
	]}`})
	Eventually(c.t, "the session shows its port and its refusal", func() bool {
		session := c.succeed("getSession", 200, specCall{})
		return strings.Contains(session, `"ports":[8000]`) && strings.Contains(session, `"refusals"`)
	})
	c.succeed("openPort", 101, handshake)
}

func (c *specCaller) callVolumes() {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	Must(c.t, files.WriteHeader(&tar.Header{Name: "empty", Mode: 0o644}))
	Must(c.t, files.Close())
	c.ids["name"] = "spec-filled"
	c.succeed("createVolumeFromArchive", 201, specCall{query: "size_mib=16&shared=true", body: archive.String()})
	c.succeed("deleteVolume", 204, specCall{})

	c.ids["name"] = "spec-empty"
	c.succeed("createVolume", 201, specCall{
		body: `{"name": "spec-empty", "size_mib": 16, "shared": true}`, headers: []string{"Idempotency-Key", "spec"},
	})
	c.fail("createVolume", protocol.ErrNameTaken, specCall{body: `{"name": "spec-empty", "size_mib": 16}`})
	c.succeed("getVolume", 200, specCall{})
	c.succeed("listVolumes", 200, specCall{})
	c.succeed("deleteVolume", 204, specCall{})
	c.fail("getVolume", protocol.ErrVolumeNotFound, specCall{})
	c.succeed("listVolumes", 200, specCall{})
}

// callSnapshots is for a session that sleeps, whose forks and snapshots need no machine.
func (c *specCaller) callSnapshots() {
	var one protocol.Session
	var many protocol.SessionList
	Must(c.t, json.Unmarshal([]byte(c.succeed("forkSession", 201, specCall{
		query: "queue=1m",
		body:  `{"paused": true, "secrets": true, "metadata": {"m": "x"}, "idle_timeout": 0, "ttl": "1h"}`,
	})), &one))
	Must(c.t,
		json.Unmarshal([]byte(c.succeed("forkSessions", 201, specCall{body: `{"paused": true, "count": 2}`})), &many))
	c.fail("forkSessions", protocol.ErrLimitExceeded, specCall{body: `{"count": 65}`})
	parent := c.ids["id"]
	for _, fork := range append(many.Sessions, one) {
		c.ids["id"] = fork.ID
		c.succeed("deleteSession", 204, specCall{})
	}

	c.ids["id"], c.ids["name"] = parent, "spec"
	c.succeed("createSnapshot", 201, specCall{body: `{"name": "spec"}`})
	c.succeed("getSnapshot", 200, specCall{})
	c.succeed("listSnapshots", 200, specCall{query: "limit=5&session=" + parent})
	c.succeed("rollbackSession", 200, specCall{body: `{"snapshot": "spec"}`})
	c.succeed("deleteSnapshot", 204, specCall{})
	c.succeed("listSnapshots", 200, specCall{query: "session=" + parent})
	c.fail("getSnapshot", protocol.ErrSnapshotNotFound, specCall{})
}

func (c *specCaller) callAudit() {
	c.succeed("listAudit", 200, specCall{query: "limit=1000"})
	c.succeed("listAudit", 200, specCall{query: "kind=package&kind=audit.dropped"})
	c.fail("listAudit", protocol.ErrInvalidRequest, specCall{query: "kind=gossip"})
	first := c.succeed("followAudit", 200, specCall{query: "after=start&kind=process&session=" + c.ids["id"]})
	c.conform("AuditEvent", strings.TrimPrefix(first, "data: "))
}

func (c *specCaller) callTemplates() {
	c.ids["name"] = "default"
	c.succeed("listTemplates", 200, specCall{})
	c.succeed("getTemplate", 200, specCall{query: "shared=true"})

	c.ids["name"] = "spec"
	c.fail("buildTemplate", protocol.ErrInvalidRequest, specCall{
		body: `{"from": "default", "steps": [""]}`, headers: []string{"Content-Type", "application/json"},
	})
	var last protocol.BuildEvent
	for line := range strings.Lines(c.succeed("buildTemplate", 200,
		c.uploadOfEmptyImage(`{"user": "no-such-user", "env": {"A": "b"}}`))) {
		c.conform("BuildEvent", line)
		Must(c.t, json.Unmarshal([]byte(line), &last))
	}
	if last.Problem == nil || last.Problem.Code != protocol.ErrBuildFailed {
		c.t.Errorf("a build for a user that does not exist ended with %+v", last)
	}
	c.fail("getTemplate", protocol.ErrTemplateNotFound, specCall{query: "version=1"})
	c.fail("rebuildTemplate", protocol.ErrTemplateNotFound, specCall{})
	c.fail("deleteTemplate", protocol.ErrTemplateNotFound, specCall{})
}

func (c *specCaller) callBuilds() {
	c.fail("changeTags", protocol.ErrTemplateNotFound, specCall{body: `{"set": ["a"], "remove": ["b"]}`})
	c.succeed("uploadForBuild", 204, specCall{body: "no tar"})
	var build protocol.Build
	created := c.succeed("createBuild", 201, specCall{body: `{"template": "spec", "tags": ["a"]}`})
	Must(c.t, json.Unmarshal([]byte(created), &build))
	c.ids["name"] = build.ID
	start := specCall{body: `{"from": "default", "uploads": ["spec"]}`}
	c.succeed("startBuild", 200, start)
	c.fail("startBuild", protocol.ErrConflict, start)
	c.succeed("getBuild", 200, specCall{query: "offset=0&limit=5"})
	c.succeed("listBuilds", 200, specCall{})
	c.succeed("deleteBuild", 204, specCall{})
	c.fail("getBuild", protocol.ErrBuildNotFound, specCall{})
}

func (c *specCaller) uploadOfEmptyImage(recipe string) specCall {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
	})
	Must(c.t, err)
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {`form-data; name="recipe"`}, "Content-Type": {"application/json"},
	})
	Must(c.t, err)
	_, err = io.WriteString(part, recipe)
	Must(c.t, err)
	part, err = form.CreateFormFile("image", "image.tar")
	Must(c.t, err)
	Must(c.t, tarball.Write(name.MustParseReference("spec.test/empty"), image, part))
	Must(c.t, form.Close())
	return specCall{body: body.String(), headers: []string{"Content-Type", form.FormDataContentType()}}
}

func (c *specCaller) callOperators() {
	// A tenant's name is never used twice, and the shared host may see this test again.
	c.ids["tenant"] = "spec-" + strings.ToLower(rand.Text())
	c.succeed("setTenant", 200, specCall{body: `{
		"quotas": {"running": 5, "stored": 9, "sockets": 7, "creates_per_second": 3}, "user_quotas": {"running": 1},
		"max_limits": {"network_mib": 10}, "max_ttl": "24h", "max_network": ["*:443"], "paused_retention": "48h",
		"defaults": {"template": "default", "limits": {"packages_mib": 5},
			"idle_timeout": 0, "job_timeout": "1m", "network": []}
	}`})
	c.succeed("listTenants", 200, specCall{query: "limit=200"})
	c.succeed("deleteTenant", 204, specCall{})
	c.succeed("getTenant", 200, specCall{})

	c.ids["name"] = "no-such-host"
	c.succeed("listHosts", 200, specCall{})
	c.fail("drainHost", protocol.ErrHostNotFound, specCall{})
}
