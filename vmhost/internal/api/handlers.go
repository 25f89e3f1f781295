//go:build linux

package api

import (
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster"
	"github.com/berth-sh/berth/vmhost/internal/guest"
)

// A handler is called once the caller is known to have what its operation needs.
type handler func(*request) error

var handlers = map[*protocol.Operation]handler{
	protocol.OpCreateSession: idempotent(withBody(create)),
	protocol.OpListSessions:  list,
	protocol.OpGetSession:    func(r *request) error { return r.ok(r.session.View(), nil) },
	protocol.OpUpdateSession: withBody(update),
	protocol.OpDeleteSession: func(r *request) error { return r.done(r.session.Delete(r.Context())) },
	protocol.OpPauseSession:  func(r *request) error { return r.ok(r.session.Pause(r.Context())) },
	protocol.OpResumeSession: func(r *request) error { return r.ok(r.session.Resume(r.Context())) },
	protocol.OpRescueSession: func(r *request) error { return r.ok(r.session.Rescue(r.Context())) },
	protocol.OpGetUsage:      func(r *request) error { return r.ok(r.session.Usage(r.Context()), nil) },
	protocol.OpMintToken:     grant,
	protocol.OpRevokeTokens:  func(r *request) error { return r.done(r.session.Revoke(r.Context())) },

	protocol.OpOpenSocket:    serveSocket,
	protocol.OpOpenPort:      servePort,
	protocol.OpCreatePreview: grant,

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

	protocol.OpDownloadFile:    onFile(guest.OpRead, download),
	protocol.OpUploadFile:      onFile(guest.OpWrite, upload),
	protocol.OpRemoveFile:      onFile(guest.OpRemove, operate),
	protocol.OpStatFile:        onFile(guest.OpStat, operate),
	protocol.OpListFolder:      onFile(guest.OpList, operate),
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

	protocol.OpListAudit:   auditPage,
	protocol.OpFollowAudit: auditStream,

	protocol.OpListTenants:  listTenants,
	protocol.OpGetTenant:    getTenant,
	protocol.OpSetTenant:    withBody(setTenant),
	protocol.OpDeleteTenant: deleteTenant,
	protocol.OpDrainHost:    drain,
	cluster.OpGetQuotas:     func(r *request) error { return r.ok(r.host.Policies.Of(r.principal.Tenant).Quotas, nil) },
}

// withBody gives handle the request's JSON.
func withBody[T any](handle func(*request, T) error) handler {
	return func(r *request) error {
		var body T
		if err := cluster.ReadJSON(r.Request, &body); err != nil {
			return err
		}
		return handle(r, body)
	}
}

// idempotent bounds the idempotency key of a request that makes something.
func idempotent(handle handler) handler {
	return func(r *request) error {
		if len(r.idempotencyKey()) > maxIdempotencyKey {
			return protocol.ErrInvalidRequest.Errorf("Idempotency-Key may have at most %d bytes", maxIdempotencyKey)
		}
		return handle(r)
	}
}

func (r *request) idempotencyKey() string { return r.Header.Get("Idempotency-Key") }
