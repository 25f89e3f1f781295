package docgen

import (
	"fmt"
	"go/constant"
	"slices"
	"strings"

	"github.com/berth-sh/berth/protocol"
)

// codes has every error code that protocol declares, and whether a table has its row.
type codes map[string]bool

func newCodes(all constants) codes {
	found := codes{}
	for name, declared := range all {
		if strings.HasPrefix(name, "protocol.") && strings.HasSuffix(declared[0].Type.String(), "/protocol.Code") {
			found[constant.StringVal(declared[0].Value)] = false
		}
	}
	return found
}

// row returns the cells of a code and its status.
func (c codes) row(code string, _ ...string) (string, error) {
	if _, ok := c[code]; !ok {
		return "", fmt.Errorf("protocol has no error code %s", code)
	}
	c[code] = true
	return fmt.Sprintf("| `%s` | %d |", code, protocol.Code(code).Errorf("").Status), nil
}

func (c codes) undocumented() (missing []string) {
	for code, documented := range c {
		if !documented {
			missing = append(missing, code)
		}
	}
	slices.Sort(missing)
	return missing
}
