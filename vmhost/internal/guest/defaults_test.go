package guest

import (
	"errors"
	"reflect"
	"testing"

	"github.com/berth-sh/berth/protocol"
)

func TestFindAccountTakesEveryFormThatAnImageMayName(t *testing.T) {
	const passwd, group = "broken\r\napp:x:1000:100::/home/app:/bin/zsh\r\n", "staff:x:50:bob,app\nusers:x:100:\n"
	app := func(gid uint32, listed bool, groups ...uint32) Account {
		return Account{
			Name: "app", Home: "/home/app", Shell: "/bin/zsh", UID: 1000, GID: gid, Groups: groups, Listed: listed,
		}
	}
	for spec, want := range map[string]Account{
		"app": app(100, true, 50), "1000": app(100, true, 50), "app:users": app(100, true),
		"app:staff": app(50, false), "1000:7": app(7, false), "app:root": app(0, false),
		"root":  {Name: "root", Home: "/"},
		"77":    {Name: "77", Home: "/", UID: 77},
		"77:88": {Name: "77", Home: "/", UID: 77, GID: 88},
	} {
		if got, err := FindAccount(spec, passwd, group); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is %+v (%v), want %+v", spec, got, err, want)
		}
	}
	for _, spec := range []string{"nemo", "app:nemo", "-1", "4294967295", "app:4294967295", ":50"} {
		if got, err := FindAccount(spec, passwd, group); !errors.Is(err, protocol.ErrUserNotFound) {
			t.Errorf("%s is %+v (%v)", spec, got, err)
		}
	}
}
