package egress

import (
	"bytes"
	"io"
	"log"
	"sync"
)

// filterStandardLog keeps what hosts send out of the standard log. An [net/http.Transport] has no log of its own, and
// quotes there the bytes that follow the end of a response, in which a host may repeat a secret.
var filterStandardLog = sync.OnceFunc(func() { log.SetOutput(unquotingLog{log.Writer()}) })

type unquotingLog struct{ out io.Writer }

func (l unquotingLog) Write(line []byte) (int, error) {
	const message = "Unsolicited response received on idle HTTP channel"
	before, _, found := bytes.Cut(line, []byte(message))
	if !found {
		return l.out.Write(line)
	}
	_, err := io.WriteString(l.out, string(before)+message+"\n")
	return len(line), err
}
