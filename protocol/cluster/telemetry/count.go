package telemetry

import (
	"strconv"
	"time"
)

// Count is [Track] and [Exchange.Done] for a request that was made within this process, and has ended.
func Count(service, method, route string, status int, waited time.Duration) {
	requests.Add(1, service, method, route, strconv.Itoa(status))
	latencies.WithLabelValues(service, method, route).Observe(waited.Seconds())
}
