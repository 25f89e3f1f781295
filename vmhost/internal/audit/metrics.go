package audit

import (
	"github.com/berth-sh/berth/protocol"
	"github.com/berth-sh/berth/protocol/cluster/telemetry"
)

var (
	stateChanges = telemetry.NewCounter("session_state_changes_total",
		"Times that a session entered a state.", "state", "reason")
	processesEnded  = telemetry.NewCounter("processes_ended_total", "Processes that have ended.", "status")
	lookups         = telemetry.NewCounter("lookups_total", "Names that guests looked up.", "result")
	connections     = telemetry.NewCounter("connections_total", "Outbound connections of guests.", "result")
	connectionBytes = telemetry.NewCounter("connection_bytes_total", "Bytes of those connections.", "direction")
	packages        = telemetry.NewCounter("packages_total", "Packages that guests asked for.", "result")
	packageBytes    = telemetry.NewCounter("package_bytes_total", "Bytes of those packages.")
	droppedEvents   = telemetry.NewCounter("audit_events_dropped_total",
		"Audit events that were over a limit, and were not stored.")
)

func init() { droppedEvents.Add(0) } // so that a first drop shows as a rise

// count sees every event, even one that is then dropped.
func count(e protocol.AuditEvent) {
	switch e.Kind {
	case protocol.AuditState:
		stateChanges.Add(1, string(e.State), string(e.Reason))
	case protocol.AuditEnded:
		processesEnded.Add(1, string(e.Status))
	case protocol.AuditLookup:
		lookups.Add(1, e.Result)
	case protocol.AuditConnection:
		connections.Add(1, e.Result)
		connectionBytes.Add(e.BytesSent, "sent")
		connectionBytes.Add(e.BytesReceived, "received")
	case protocol.AuditPackage:
		packages.Add(1, e.Result)
		packageBytes.Add(e.Bytes)
	default:
	}
}
