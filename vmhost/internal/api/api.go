//go:build linux

// Package api serves a vmhost's sessions to gateways. The routes are the public
// ones, from [protocol.Operations]; the gateway has checked the token, and this
// package checks that its principal has what the operation needs.
package api

import (
	"errors"
	"log/slog"
	"net/http"
	"sync"

	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
	"github.com/berth-sh/berth/vmhost/internal/audit"
	"github.com/berth-sh/berth/vmhost/internal/build"
	"github.com/berth-sh/berth/vmhost/internal/guest"
	"github.com/berth-sh/berth/vmhost/internal/host"
	"github.com/berth-sh/berth/vmhost/internal/template"
	"github.com/berth-sh/berth/vmhost/internal/volume"
)

// Parts is what a host serves beside its sessions.
type Parts struct {
	Templates *template.Library
	Volumes   *volume.Store
	Trail     *audit.Trail
	// Drain has the host store its sessions and stop, as on SIGTERM. It does not wait.
	Drain func()
}

// Server is an [http.Handler].
type Server struct {
	Parts
	host     *host.Host
	builder  *build.Builder
	key      []byte
	log      *slog.Logger
	routes   *http.ServeMux
	handling sync.WaitGroup
}

// New returns a server for gateways that hold the cluster key.
func New(host *host.Host, parts Parts, key []byte, log *slog.Logger) *Server {
	s := &Server{Parts: parts, host: host, key: key, log: log, routes: http.NewServeMux()}
	s.builder = build.New(s.host, s.Templates)
	for op := range handlers {
		serve := func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, op) }
		s.routes.HandleFunc(op.Method+" "+op.Pattern, serve)
	}
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.handling.Add(1)
	defer s.handling.Done()
	telemetry.Measure("vmhost", s.routes).ServeHTTP(w, r)
}

// Wait returns when every request has been answered, sockets included, and every build has ended.
// No more may arrive.
func (s *Server) Wait() { s.handling.Wait() }

func (s *Server) serve(w http.ResponseWriter, r *http.Request, op *protocol.Operation) {
	principal, err := cluster.Admit(s.key, r)
	if err != nil {
		s.log.Warn("refused a request that is not from a gateway of this cluster", "from", r.RemoteAddr, "error", err)
		http.Error(w, "only a gateway with the cluster key may call a vmhost", cluster.StatusRefusedTicket)
		return
	}
	requestID := r.Header.Get(cluster.RequestIDHeader)
	log := s.log.With("request", requestID, "tenant", principal.Tenant, "session", r.PathValue("id"))
	ctx, endSpan := telemetry.Start(telemetry.Extract(r.Context(), r.Header), "vmhost "+r.Pattern)
	defer func() { endSpan(err) }()
	ctx = audit.WithCaller(ctx, principal.Owner, requestID)
	ctx = cluster.WithPreviewOrigin(ctx, cluster.PreviewOrigin(r.Header.Get(cluster.PreviewOriginHeader)))
	call := &request{Request: r.WithContext(ctx), w: w, log: log, Server: s, op: op, principal: principal}
	err = call.dispatch()
	switch {
	case err == nil:
	case errors.Is(err, cluster.ErrMoved):
		w.WriteHeader(http.StatusMisdirectedRequest)
	default:
		cluster.Refuse(w, r, call.explain(err))
	}
}

// A handler is called once the caller is known to have what its operation needs.
type handler func(*request) error

var handlers = map[*protocol.Operation]handler{
	protocol.OpCreateSession:  idempotent(withBody(create)),
	protocol.OpListSessions:   list,
	protocol.OpGetSession:     func(r *request) error { return r.ok(r.session.View(), nil) },
	protocol.OpUpdateSession:  withBody(update),
	protocol.OpDeleteSession:  func(r *request) error { return r.done(r.session.Delete(r.Context())) },
	protocol.OpPauseSession:   func(r *request) error { return r.ok(r.session.Pause(r.Context())) },
	protocol.OpResumeSession:  withBody(resume),
	protocol.OpRestartSession: func(r *request) error { return r.ok(r.session.Restart(r.Context())) },
	protocol.OpRescueSession:  func(r *request) error { return r.ok(r.session.Rescue(r.Context())) },
	protocol.OpGetUsage:       func(r *request) error { return r.ok(r.session.Usage(r.Context()), nil) },
	protocol.OpGetMetrics:     func(r *request) error { return r.ok(r.session.Metrics()) },
	protocol.OpMintToken:      grant,
	protocol.OpRevokeTokens:   func(r *request) error { return r.done(r.session.Revoke(r.Context())) },

	protocol.OpOpenSocket:    serveSocket,
	protocol.OpListPorts:     listPorts,
	protocol.OpOpenPort:      servePort,
	protocol.OpCreatePreview: grantPreview,

	protocol.OpStartProcess:   withBody(start),
	protocol.OpListProcesses:  listProcesses,
	protocol.OpGetProcess:     getProcess,
	protocol.OpReadOutput:     output,
	protocol.OpFollowEvents:   events,
	protocol.OpGetRecording:   recording,
	protocol.OpKillProcess:    kill,
	protocol.OpSignalProcess:  withBody(signal),
	protocol.OpResizeTerminal: withBody(resize),
	protocol.OpWriteInput:     stdin,

	protocol.OpRunCode:          withBody(runCode),
	protocol.OpGetCell:          followCell,
	protocol.OpInterruptCell:    interruptCell,
	protocol.OpListContexts:     listContexts,
	protocol.OpCreateContext:    withBody(createContext),
	protocol.OpRestartContext:   restartContext,
	protocol.OpInterruptContext: interruptContext,
	protocol.OpDeleteContext:    deleteContext,

	protocol.OpDownloadFile:    onFile(guest.OpRead, download),
	protocol.OpUploadFile:      onFile(guest.OpWrite, upload),
	protocol.OpRemoveFile:      onFile(guest.OpRemove, operate),
	protocol.OpStatFile:        onFile(guest.OpStat, operate),
	protocol.OpListFolder:      onFile(guest.OpList, operate),
	protocol.OpFindFiles:       onFile(guest.OpFind, operate),
	protocol.OpSearchFiles:     onFile(guest.OpSearch, operate),
	protocol.OpEditFile:        onFile(guest.OpEdit, edit),
	protocol.OpMakeFolder:      onFile(guest.OpMkdir, operate),
	protocol.OpMoveFile:        onFile(guest.OpMove, operate),
	protocol.OpDownloadArchive: onFile(guest.OpPack, download),
	protocol.OpUploadArchive:   onFile(guest.OpUnpack, upload),

	protocol.OpForkSession:     idempotent(withBody(fork)),
	protocol.OpForkSessions:    idempotent(withBody(fork)),
	protocol.OpCreateSnapshot:  idempotent(withBody(takeSnapshot)),
	protocol.OpRollbackSession: withBody(rollback),
	protocol.OpListSnapshots:   listSnapshots,
	protocol.OpGetSnapshot:     getSnapshot,
	protocol.OpDeleteSnapshot:  deleteSnapshot,

	protocol.OpCreateVolume:            withBody(createVolume),
	protocol.OpListVolumes:             listVolumes,
	protocol.OpCreateVolumeFromArchive: createVolumeFromArchive,
	protocol.OpGetVolume:               getVolume,
	protocol.OpDeleteVolume:            deleteVolume,

	protocol.OpListTemplates:   listTemplates,
	protocol.OpGetTemplate:     getTemplate,
	protocol.OpBuildTemplate:   building(readBuild),
	protocol.OpDeleteTemplate:  deleteTemplate,
	protocol.OpRebuildTemplate: building(readRebuild),
	protocol.OpChangeTags:      withBody(changeTags),

	protocol.OpCreateBuild:    withBody(createBuild),
	protocol.OpListBuilds:     listBuilds,
	protocol.OpGetBuild:       getBuild,
	protocol.OpDeleteBuild:    deleteBuild,
	protocol.OpStartBuild:     withBody(startBuild),
	protocol.OpUploadForBuild: uploadForBuild,

	protocol.OpListAudit:   auditPage,
	protocol.OpFollowAudit: auditStream,

	protocol.OpListTenants:  listTenants,
	protocol.OpGetTenant:    getTenant,
	protocol.OpSetTenant:    withBody(setTenant),
	protocol.OpDeleteTenant: deleteTenant,
	protocol.OpDrainHost:    drain,
	cluster.OpGetQuotas:     func(r *request) error { return r.ok(r.host.Policies.Of(r.principal.Tenant).Quotas, nil) },

	cluster.OpGetDefaultEgress: defaultEgress,
	cluster.OpFindTenant:       findTenant,
	cluster.OpListAwake:        func(r *request) error { return r.ok(r.host.Awake(), nil) },
}
