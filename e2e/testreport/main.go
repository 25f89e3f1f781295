// Command testreport reads the output of go test -json. It prints what go test would, and also why each skipped
// test was skipped. It fails if a test did, and, when CI is set, if one was skipped.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

func main() {
	if err := report(os.Stdin, os.Stdout, os.Getenv("CI") != ""); err != nil {
		fmt.Println("FAIL:", err)
		os.Exit(1)
	}
}

// event is described by go doc test2json. One with no test is about its whole package.
type event struct{ Action, Package, Test, Output string }

func report(from io.Reader, to io.Writer, inCI bool) error {
	held := map[string][]event{} // by package: the output of the tests that have not passed, in order
	var failed, skipped []string
	for events := json.NewDecoder(from); events.More(); {
		var e event
		if err := events.Decode(&e); err != nil {
			return fmt.Errorf("read the output of go test -json: %w", err)
		}
		switch {
		case e.Action == "build-output":
			fmt.Fprint(to, e.Output)
		case e.Action == "output" && e.Output != "PASS\n":
			held[e.Package] = append(held[e.Package], e)
		case e.Action == "pass" && e.Test != "":
			held[e.Package] = slices.DeleteFunc(held[e.Package], func(line event) bool { return line.Test == e.Test })
		case e.Action == "skip" && e.Test != "":
			skipped = append(skipped, e.Package+"."+e.Test)
		case e.Test == "" && (e.Action == "pass" || e.Action == "skip" || e.Action == "fail"):
			for _, line := range held[e.Package] {
				fmt.Fprint(to, line.Output)
			}
			if e.Action == "fail" {
				failed = append(failed, e.Package)
			}
		}
	}
	switch {
	case len(held) == 0:
		return errors.New("go test ran nothing")
	case failed != nil:
		return fmt.Errorf("tests failed in %v", failed)
	case skipped != nil && inCI:
		return fmt.Errorf("no test may be skipped in CI, and these were: %v", skipped)
	}
	return nil
}
