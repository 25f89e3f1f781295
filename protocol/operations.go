package protocol

import "strings"

// The operations of the HTTP API. The gateway routes by this table, a vmhost authorises by it, and a test holds
// openapi.yaml to it. A new one needs a row here, a handler in vmhost/internal/api and an entry in openapi.yaml.
var (
	OpHealth    = declare("health", "GET /healthz", anyone, retry|gatewayOnly)
	OpReadiness = declare("readiness", "GET /readyz", anyone, retry|gatewayOnly)

	OpCreateSession  = declare("createSession", "POST /v1/sessions", user, retry)
	OpListSessions   = declare("listSessions", "GET /v1/sessions", user, retry)
	OpGetSession     = declare("getSession", "GET /v1/sessions/{id}", watcher, retry)
	OpUpdateSession  = declare("updateSession", "PATCH /v1/sessions/{id}", owner, retry|wakes)
	OpDeleteSession  = declare("deleteSession", "DELETE /v1/sessions/{id}", owner, retry)
	OpPauseSession   = declare("pauseSession", "POST /v1/sessions/{id}/pause", owner, retry)
	OpResumeSession  = declare("resumeSession", "POST /v1/sessions/{id}/resume", owner, retry|wakes)
	OpRestartSession = declare("restartSession", "POST /v1/sessions/{id}/restart", owner, once|wakes)
	OpGetUsage       = declare("getUsage", "GET /v1/sessions/{id}/usage", owner, retry)
	OpGetMetrics     = declare("getMetrics", "GET /v1/sessions/{id}/metrics", owner, retry)
	OpMintToken      = declare("mintToken", "POST /v1/sessions/{id}/tokens", owner, retry)
	OpRevokeTokens   = declare("revokeTokens", "DELETE /v1/sessions/{id}/tokens", owner, retry)

	OpOpenSocket    = declare("openSocket", "GET /v1/sessions/{id}/socket", watcher, retry|socket)
	OpOpenTerminal  = declare("openTerminal", "GET /v1/sessions/{id}/terminal", watcher, once|wakes|socket|gatewayOnly)
	OpListPorts     = declare("listPorts", "GET /v1/sessions/{id}/ports", attacher, retry|wakes)
	OpOpenPort      = declare("openPort", "GET /v1/sessions/{id}/ports/{port}", attacher, retry|wakes|socket)
	OpCreatePreview = declare("createPreview", "POST /v1/sessions/{id}/previews", attacher, retry)

	OpStartProcess   = declare("startProcess", "POST /v1/sessions/{id}/processes", attacher, retry|wakes)
	OpListProcesses  = declare("listProcesses", "GET /v1/sessions/{id}/processes", watcher, retry)
	OpGetProcess     = declare("getProcess", "GET /v1/sessions/{id}/processes/{pid}", watcher, retry|wakes)
	OpReadOutput     = declare("readOutput", "GET /v1/sessions/{id}/processes/{pid}/output", watcher, retry)
	OpFollowEvents   = declare("followEvents", "GET /v1/sessions/{id}/processes/{pid}/events", watcher, retry|events)
	OpGetRecording   = declare("getRecording", "GET /v1/sessions/{id}/processes/{pid}/recording", watcher, retry)
	OpKillProcess    = declare("killProcess", "POST /v1/sessions/{id}/processes/{pid}/kill", attacher, retry|wakes)
	OpSignalProcess  = declare("signalProcess", "POST /v1/sessions/{id}/processes/{pid}/signal", attacher, once|wakes)
	OpResizeTerminal = declare("resizeTerminal", "POST /v1/sessions/{id}/processes/{pid}/resize", attacher, retry)
	OpWriteInput     = declare("writeInput", "POST /v1/sessions/{id}/processes/{pid}/stdin", attacher, retry|wakes)

	OpRunCode       = declare("runCode", "POST /v1/sessions/{id}/code", attacher, retry|wakes)
	OpGetCell       = declare("getCell", "GET /v1/sessions/{id}/code/{cell}", attacher, retry|wakes)
	OpInterruptCell = declare("interruptCell", "POST /v1/sessions/{id}/code/{cell}/interrupt", attacher, retry|wakes)

	OpListContexts     = declare("listContexts", "GET /v1/sessions/{id}/contexts", attacher, retry)
	OpCreateContext    = declare("createContext", "POST /v1/sessions/{id}/contexts", attacher, retry|wakes)
	OpDeleteContext    = declare("deleteContext", "DELETE "+contextPath, attacher, once|wakes)
	OpRestartContext   = declare("restartContext", "POST "+contextPath+"/restart", attacher, once|wakes)
	OpInterruptContext = declare("interruptContext", "POST "+contextPath+"/interrupt", attacher, once|wakes)

	OpDownloadFile    = declare("downloadFile", "GET /v1/sessions/{id}/files", attacher, retry|wakes)
	OpUploadFile      = declare("uploadFile", "PUT /v1/sessions/{id}/files", attacher, once|wakes|upload)
	OpRemoveFile      = declare("removeFile", "DELETE /v1/sessions/{id}/files", attacher, once|wakes)
	OpStatFile        = declare("statFile", "GET /v1/sessions/{id}/files/stat", attacher, retry|wakes)
	OpListFolder      = declare("listFolder", "GET /v1/sessions/{id}/files/list", attacher, retry|wakes)
	OpFindFiles       = declare("findFiles", "GET /v1/sessions/{id}/files/find", attacher, retry|wakes)
	OpSearchFiles     = declare("searchFiles", "GET /v1/sessions/{id}/files/search", attacher, retry|wakes)
	OpEditFile        = declare("editFile", "POST /v1/sessions/{id}/files/edit", attacher, once|wakes)
	OpMakeFolder      = declare("makeFolder", "POST /v1/sessions/{id}/files/mkdir", attacher, retry|wakes)
	OpMoveFile        = declare("moveFile", "POST /v1/sessions/{id}/files/move", attacher, once|wakes)
	OpDownloadArchive = declare("downloadArchive", "GET /v1/sessions/{id}/files/archive", attacher, retry|wakes)
	OpUploadArchive   = declare("uploadArchive", "PUT /v1/sessions/{id}/files/archive", attacher, once|wakes|upload)

	OpForkSession     = declare("forkSession", "POST /v1/sessions/{id}/fork", owningUser, retry)
	OpForkSessions    = declare("forkSessions", "POST /v1/sessions/{id}/forks", owningUser, retry)
	OpCreateSnapshot  = declare("createSnapshot", "POST /v1/sessions/{id}/snapshots", owner, retry)
	OpRollbackSession = declare("rollbackSession", "POST /v1/sessions/{id}/rollback", owner, once|wakes)
	OpRescueSession   = declare("rescueSession", "POST /v1/sessions/{id}/rescue", owner, once|wakes)
	OpListSnapshots   = declare("listSnapshots", "GET /v1/snapshots", user, retry)
	OpGetSnapshot     = declare("getSnapshot", "GET /v1/snapshots/{name}", user, retry)
	OpDeleteSnapshot  = declare("deleteSnapshot", "DELETE /v1/snapshots/{name}", user, once)

	OpCreateVolume            = declare("createVolume", "POST /v1/volumes", user, retry)
	OpListVolumes             = declare("listVolumes", "GET /v1/volumes", user, retry)
	OpCreateVolumeFromArchive = declare("createVolumeFromArchive", "PUT /v1/volumes/{name}", user, once|upload)
	OpGetVolume               = declare("getVolume", "GET /v1/volumes/{name}", user, retry)
	OpDeleteVolume            = declare("deleteVolume", "DELETE /v1/volumes/{name}", user, once)

	OpListTemplates   = declare("listTemplates", "GET /v1/templates", user, retry)
	OpGetTemplate     = declare("getTemplate", "GET /v1/templates/{name}", user, retry)
	OpBuildTemplate   = declare("buildTemplate", "PUT /v1/templates/{name}", admin, once|upload)
	OpDeleteTemplate  = declare("deleteTemplate", "DELETE /v1/templates/{name}", admin, once)
	OpRebuildTemplate = declare("rebuildTemplate", "POST /v1/templates/{name}/rebuild", admin, once)
	OpChangeTags      = declare("changeTags", "PATCH /v1/templates/{name}/tags", admin, retry)

	OpCreateBuild    = declare("createBuild", "POST /v1/builds", admin, once)
	OpListBuilds     = declare("listBuilds", "GET /v1/builds", admin, retry)
	OpGetBuild       = declare("getBuild", "GET /v1/builds/{name}", admin, retry)
	OpDeleteBuild    = declare("deleteBuild", "DELETE /v1/builds/{name}", admin, once)
	OpStartBuild     = declare("startBuild", "POST /v1/builds/{name}/start", admin, once)
	OpUploadForBuild = declare("uploadForBuild", "PUT /v1/uploads/{name}", admin, once|upload)

	OpListAudit   = declare("listAudit", "GET /v1/sessions/{id}/audit", owner, retry)
	OpFollowAudit = declare("followAudit", "GET /v1/events", user, retry|events)

	OpListTenants  = declare("listTenants", "GET /v1/tenants", operator, retry)
	OpGetTenant    = declare("getTenant", "GET /v1/tenants/{tenant}", operator, retry) // or that tenant's admin
	OpSetTenant    = declare("setTenant", "PUT /v1/tenants/{tenant}", operator, retry)
	OpDeleteTenant = declare("deleteTenant", "DELETE /v1/tenants/{tenant}", operator, retry)
	OpListHosts    = declare("listHosts", "GET /v1/hosts", operator, retry|gatewayOnly)
	OpDrainHost    = declare("drainHost", "POST /v1/hosts/{name}/drain", operator, retry)
)

const contextPath = "/v1/sessions/{id}/contexts/{name}"

// Operation is one row of the table. It is shared, and must not be changed.
type Operation struct {
	// Name is the operationId in openapi.yaml.
	Name   string
	Method string
	// Pattern is the path, with each id as {name}.
	Pattern string
	Needs
	// Wakes means that it may wake the session that it names. A socket's frames have rules of their own.
	Wakes bool
	// Retry means that it may be sent again, with the same idempotency key, although the first may have arrived.
	Retry bool
	Body  Body
	// GatewayOnly means that no vmhost has a handler for it.
	GatewayOnly bool
}

// Needs is what a caller must have. An operation that needs neither takes no token.
type Needs struct {
	// Scope is needed in a token that is not bound to one session. Admin includes sessions.
	Scope Scope
	// Access is needed to the session that the path names.
	Access Access
}

var (
	anyone     = Needs{}
	watcher    = Needs{Access: AccessWatch}
	attacher   = Needs{Access: AccessAttach}
	owner      = Needs{Access: AccessOwn}
	owningUser = Needs{Access: AccessOwn, Scope: ScopeSessions}
	user       = Needs{Scope: ScopeSessions}
	admin      = Needs{Scope: ScopeAdmin}
	operator   = Needs{Scope: ScopeOperator}
)

// Body is how an operation's data travels.
type Body int

// The kinds of body.
const (
	BodySmall  Body = iota // the request has at most MaxBodyBytes, and is read whole before it is routed
	BodyUpload             // the request is a stream of any size
	BodyEvents             // the answer is server-sent events, for as long as the token lasts
	BodySocket             // a WebSocket
)

// traits is the last column of the table. Its low bits are a [Body].
type traits int

const (
	once   traits = 0
	upload        = traits(BodyUpload)
	events        = traits(BodyEvents)
	socket        = traits(BodySocket)

	bodyBits traits = 0xf
	retry    traits = 1 << iota
	wakes
	gatewayOnly
)

// Operations lists the table's rows in order.
var Operations []*Operation

func declare(name, route string, needs Needs, has traits) *Operation {
	method, pattern, _ := strings.Cut(route, " ")
	op := &Operation{
		Name: name, Method: method, Pattern: pattern, Needs: needs, Body: Body(has & bodyBits),
		Wakes: has&wakes != 0, Retry: has&retry != 0, GatewayOnly: has&gatewayOnly != 0,
	}
	Operations = append(Operations, op)
	return op
}

// Path fills in the pattern's ids, in order. It refuses any id that could lead to another route.
func (op *Operation) Path(ids ...string) (string, error) {
	if want := strings.Count(op.Pattern, "{"); len(ids) != want {
		return "", ErrInvalidRequest.Errorf("%s takes %d ids, not %d", op.Name, want, len(ids))
	}
	path := op.Pattern
	for _, id := range ids {
		if err := CheckName("the id", id); err != nil {
			return "", err
		}
		before, _, _ := strings.Cut(path, "{")
		_, after, _ := strings.Cut(path, "}")
		path = before + id + after
	}
	return path, nil
}
