package telemetry

import (
	"strconv"
	"time"
)

// Count notes a request that has ended. One made within this process, with no [Exchange], is counted by its maker.
func Count(service, method, route string, status int, waited time.Duration) {
	requests.Add(1, service, method, route, strconv.Itoa(status))
	latencies.WithLabelValues(service, method, route).Observe(waited.Seconds())
}
