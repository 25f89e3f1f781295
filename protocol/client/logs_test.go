package client

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestLogsStopWhereTheirReaderDoes(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		stream := r.URL.Query().Get("stream")
		if stream == "" {
			fmt.Fprint(w, `{"status":"exited"}`)
			return
		}
		w.Header().Set(protocol.OffsetHeader, "7")
		fmt.Fprint(w, stream)
	})
	all := []string{"gap 7 ", "output 7 stdout", "gap 7 ", "output 7 stderr"}
	for wanted := 1; wanted <= len(all); wanted++ {
		var got []string
		for event, err := range c.Logs(t.Context(), "s_1", "p", LogOptions{Follow: true}) {
			check(t, err)
			got = append(got, fmt.Sprintf("%s %d %s", event.Kind, event.Offset, event.Data))
			if len(got) == wanted {
				break
			}
		}
		if !slices.Equal(got, all[:wanted]) {
			t.Errorf("the first %d events are %q", wanted, got)
		}
	}
}
