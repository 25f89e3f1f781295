package guest

import (
	"errors"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestTheFirstAgentIsNotAskedForBitsThatItWouldDrop(t *testing.T) {
	old := &Link{}
	old.AgentVersion = 1
	if err := old.CheckFile(File{Op: OpWrite, Mode: new(uint32(0o777))}); err != nil {
		t.Errorf("plain permissions gave %v", err)
	}
	err := old.CheckFile(File{Op: OpWrite, Mode: new(uint32(0o4755))})
	if !errors.Is(err, protocol.ErrRestartRequired) {
		t.Errorf("a setuid bit gave %v", err)
	}
}

func TestTheSecondAgentIsNotAskedForWhatItWouldIgnore(t *testing.T) {
	old := &Link{AgentVersion: 2}
	change := protocol.AttributeChange{Clear: "user."}
	for _, file := range []File{{Sudo: true}, {WithDetails: true}, {Attributes: change}} {
		if err := old.CheckFile(file); !errors.Is(err, protocol.ErrRestartRequired) {
			t.Errorf("%+v gave %v", file, err)
		}
	}
}
