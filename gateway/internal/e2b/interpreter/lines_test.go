package interpreter

import (
	"encoding/json"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth-sh/berth/protocol"
)

func TestResultsAreSpelledAsTheSDKsReadThem(t *testing.T) {
	const table = `"` + protocol.MIMETable + `":`
	const part = `{"columns":["a"],"rows":[[1]],"total_rows":2}`
	const twice = `{"columns":["a","a"],"rows":[[1,2]],"total_rows":1}`
	const ragged = `{"columns":["a","b"],"rows":[[1]],"total_rows":1}`
	const display = `"is_main_result":false`
	for _, c := range []struct{ name, result, want string }{
		{"a string", `"main":true,"text/plain":"'a'"`, `"is_main_result":true,"text":"a"`},
		{"a lone quote", `"text/plain":"'"`, display + `,"text":"'"`},
		{"line ends", "\"text/plain\":\"\u0085\u2028😀\"", display + `,"text":"\u0085\u2028\ud83d\ude00"`},
		{"a picture", `"image/png":"UE5H","text/latex":"x"`, display + `,"latex":"x","png":"UE5H"`},
		{"another type", `"image/gif":"R0lG"`, `"extra":{"image/gif":"R0lG"},` + display},
		{
			"a table", table + `{"columns":["b","a"],"rows":[[1,null],[9007199254740993,"x"]],"total_rows":2}`,
			`"data":{"b":[1,9007199254740993],"a":[null,"x"]},` + display,
		},
		{"part of a table", table + part, `"extra":{` + table + part + `},` + display},
		{"two columns of one name", table + twice, `"extra":{` + table + twice + `},` + display},
		{"a short row", table + ragged, `"extra":{` + table + ragged + `},` + display},
	} {
		var result protocol.CellResult
		if err := json.Unmarshal([]byte("{"+c.result+"}"), &result); err != nil {
			t.Fatal(c.name, err)
		}
		w := httptest.NewRecorder()
		err := (&answer{w: w}).write(resultLine(result))
		if want := "{" + c.want + `,"type":"result"}` + "\n"; err != nil || w.Body.String() != want {
			t.Errorf("%s: got %s%v, want %s", c.name, w.Body, err, want)
		}
	}
}

func TestAQuietAnswerIsKeptAliveWithNoBlankLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if startAnswer(httptest.NewRecorder()).stop() {
			t.Error("an answer with no line has sent its status")
		}
		w := httptest.NewRecorder()
		answer := startAnswer(w)
		time.Sleep(keepaliveInterval + time.Second)
		if began := answer.stop(); !began || w.Body.String() != `{"type":"keepalive"}`+"\n" {
			t.Errorf("it sent %q", w.Body)
		}
	})
}
