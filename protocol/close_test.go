package protocol

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"testing"
)

func TestCloseCodesMatchTheSpecification(t *testing.T) {
	row := regexp.MustCompile(`(?m)^\| (\d+) \|.*\| ([^|]+) \|`)
	retry := map[CloseCode]bool{}
	for _, cells := range row.FindAllStringSubmatch(readSpec(t, "Close codes"), -1) {
		code, err := strconv.Atoi(cells[1])
		if err != nil {
			t.Fatal(err)
		}
		retry[CloseCode(code)] = cells[2] == "yes"
	}
	for _, code := range slices.Concat(slices.Collect(maps.Values(codesByStatus))...) {
		closeCode := code.Errorf("").CloseCode()
		if _, listed := retry[closeCode]; !listed {
			t.Errorf("%s closes with %d, which the specification lacks", code, closeCode)
		}
	}

	retry[1001], retry[1006], retry[1011] = true, true, true // the network or a proxy
	retry[4999] = false
	for code, want := range retry {
		if code.Retry() != want {
			t.Errorf("%d: retry is %t", code, code.Retry())
		}
	}
}
