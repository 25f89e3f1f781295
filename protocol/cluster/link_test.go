package cluster

import (
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/berth-sh/berth/protocol"
)

func TestTicketAdmitsOneRouteForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const path = "/v1/sessions/one"
		key := []byte("a cluster key for these tests only")
		principal := Principal{
			Tenant: "tenant", Owner: Owner{Issuer: "idp", Subject: "someone"},
			Scopes: []protocol.Scope{protocol.ScopeWatch}, Session: "one", Mint: 3,
		}
		signed := func(text string, err error) string {
			if err != nil {
				t.Fatal(err)
			}
			return text
		}
		admit := func(header string) (Principal, error) {
			r := httptest.NewRequest(http.MethodGet, path, nil)
			r.Header.Set("Authorization", header)
			return Admit(append([]byte("the key that will replace that one\n"), key...), r)
		}
		good := signed(Ticket(key, principal, http.MethodGet, path))
		if got, err := admit(good); err != nil || !reflect.DeepEqual(got, principal) {
			t.Errorf("a good ticket admits %+v: %v", got, err)
		}

		claims := func(audience string) jwt.MapClaims {
			return jwt.MapClaims{
				"aud": audience, "exp": time.Now().Add(time.Hour).Unix(), "route": "GET " + path,
				"principal": principal,
			}
		}
		otherKey := []byte("the key of some other cluster, too")
		unsigned := jwt.NewWithClaims(jwt.SigningMethodNone, claims(ticketAudience))
		for name, header := range map[string]string{
			"none":           "",
			"another key":    signed(Ticket(otherKey, principal, http.MethodGet, path)),
			"another method": signed(Ticket(key, principal, http.MethodDelete, path)),
			"another path":   signed(Ticket(key, principal, http.MethodGet, "/v1/sessions/two")),
			"a bad tenant":   signed(Ticket(key, Principal{Tenant: "../tenant"}, http.MethodGet, path)),
			"a user's token": signed(jwt.NewWithClaims(jwt.SigningMethodHS256, claims("berth")).SignedString(key)),
			"unsigned":       signed(unsigned.SignedString(jwt.UnsafeAllowNoneSignatureType)),
		} {
			if _, err := admit(header); err == nil {
				t.Errorf("%s: admitted", name)
			}
		}
		time.Sleep(ticketLife + time.Second)
		if _, err := admit(good); err == nil {
			t.Error("an old ticket was admitted")
		}
	})
}
