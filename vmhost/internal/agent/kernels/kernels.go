// Package kernels has the programs that keep a context's variables in a guest, and run its cells.
//
// One reads its source from descriptor 3, and then a [Request] on each line of 4. On 5 it writes messages: a line
// with a kind and a length, and then that many bytes of JSON. Its stdout and stderr are the cell's.
//
//	ready        null, once, when it takes requests
//	unavailable  in place of that, a string that says what to install
//	result       a protocol.CellResult
//	end          a protocol.CellError or null, once all that the cell has printed is written
//
// SIGINT interrupts a cell, and does nothing between cells.
package kernels

import (
	_ "embed"

	"github.com/berth-sh/berth/protocol"
)

// Request is one cell.
type Request struct {
	Code string `json:"code"`
	// Count is the cell's number, or zero for one that is not a user's.
	Count int `json:"count"`
	// Env changes the kernel's variables for good, and OwnEnv for this cell. Nil removes one.
	Env    map[string]*string `json:"env"`
	OwnEnv map[string]string  `json:"own_env,omitempty"`
	// MoveTo is the folder of a context that takes over a spare kernel.
	MoveTo string `json:"move_to,omitempty"`
}

// Program is how a kernel is started.
type Program struct {
	Argv   []string
	Source string
	// Needs is what a template that lacks the program has to install.
	Needs string
}

var (
	//go:embed python.py
	python string
	//go:embed javascript.cjs
	javascript string
)

// The last argument of each tells it apart in a list of processes.
const (
	loadPython     = `exec(compile(open(3, encoding="utf-8").read(), "<kernel>", "exec"), {"__name__": "__main__"})`
	loadJavaScript = `new Function("require", require("fs").readFileSync(3, "utf8"))(require)`
)

// Programs has every language but bash, whose cells are commands of a named shell.
var Programs = map[protocol.Language]Program{
	protocol.Python: {
		Argv: []string{"python3", "-c", loadPython, "berth-kernel"}, Source: python,
		Needs: "Python 3.9 or later, and ipykernel with pip",
	},
	protocol.JavaScript: node("berth-kernel"),
	protocol.TypeScript: node("berth-kernel-typescript"),
}

func node(name string) Program {
	argv := []string{"node", "--expose-internals", "-e", loadJavaScript, name}
	return Program{Argv: argv, Source: javascript, Needs: "Node.js 18 or later"}
}
