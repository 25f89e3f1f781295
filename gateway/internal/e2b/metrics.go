package e2b

import (
	"math"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/berth-sh/berth/gateway/internal/frontend"
	"github.com/berth-sh/berth/protocol"
)

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      int       `json:"cpuCount"`
	// CPUUsedPct is of all its cores together.
	CPUUsedPct float64 `json:"cpuUsedPct"`
	MemUsed    int64   `json:"memUsed"`
	MemTotal   int64   `json:"memTotal"`
	MemCache   int64   `json:"memCache"`
	DiskUsed   int64   `json:"diskUsed"`
	DiskTotal  int64   `json:"diskTotal"`
}

func metrics(c echo.Context, box sandbox) error {
	var start, end int64 = 0, math.MaxInt64
	if echo.QueryParamsBinder(c).Int64("start", &start).Int64("end", &end).BindError() != nil {
		return protocol.ErrInvalidRequest.Errorf("start and end must be whole seconds since 1970")
	}
	found, err := box.caller.Metrics(c.Request().Context(), box.ID)
	if err != nil {
		return err
	}
	list := []metric{}
	for _, sample := range found.Samples {
		if at := sample.At.Unix(); at >= start && at <= end {
			list = append(list, metric{
				Timestamp: sample.At, TimestampUnix: at,
				CPUCount: box.Limits.VCPUs, CPUUsedPct: sample.CPUPercent / float64(box.Limits.VCPUs),
				MemUsed: sample.MemoryBytes, MemTotal: int64(box.Limits.MemoryMiB) << 20, MemCache: sample.CacheBytes,
				DiskUsed: sample.DiskUsedBytes, DiskTotal: int64(box.Limits.DiskMiB) << 20,
			})
		}
	}
	return frontend.Answer(c, http.StatusOK, list, nil)
}
