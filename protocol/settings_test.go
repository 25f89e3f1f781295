package protocol

import (
	"reflect"
	"testing"
)

func TestWithTakesOnlyWhatIsGiven(t *testing.T) {
	before := Settings{IdleTimeout: 1, JobTimeout: 2, OnCrash: OnCrashWait, Limits: Limits{VCPUs: 1, MemoryMiB: 256}}
	got := before.With(CreateRequest{IdleTimeout: new(Duration(0)), Ephemeral: true, Limits: Limits{VCPUs: 2}})
	want := Settings{JobTimeout: 2, OnCrash: OnCrashWait, Ephemeral: true, Limits: before.Limits}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestEveryPlainSettingCanBeGivenAtCreate(t *testing.T) {
	for setting := range reflect.TypeFor[Settings]().Fields() {
		if kind := setting.Type.Kind(); kind == reflect.Struct || kind == reflect.Map {
			continue
		}
		if _, found := reflect.TypeFor[CreateRequest]().FieldByName(setting.Name); !found {
			t.Errorf("CreateRequest has no field %s", setting.Name)
		}
		for _, request := range []any{CreateRequest{}, UpdateRequest{}, ForkRequest{}, Defaults{}} {
			field, found := reflect.TypeOf(request).FieldByName(setting.Name)
			if found && field.Type != setting.Type && field.Type != reflect.PointerTo(setting.Type) {
				t.Errorf("%T.%s is a %s, and the setting a %s", request, field.Name, field.Type, setting.Type)
			}
		}
	}
}
