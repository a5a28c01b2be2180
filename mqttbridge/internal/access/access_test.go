package access_test

import (
	"context"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/auth"
	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge/internal/access"
)

type admitsAll struct{ mqtt.HookBase }

func (*admitsAll) Provides(event byte) bool                                { return event == mqtt.OnConnectAuthenticate }
func (*admitsAll) OnConnectAuthenticate(*mqtt.Client, packets.Packet) bool { return true }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The tests through sockets are in package conformance.
func TestUserWhoLeavesTheFileForAHookAndComesBackIsCheckedAgain(t *testing.T) {
	rules := func(passwords string) *auth.Rules { return &auth.Rules{Passwords: must(passwd.Parse(passwords))} }
	hooks := must(access.StartHooks(mqtt.New(nil), []mqtt.HookLoadConfig{{Hook: new(admitsAll)}}, slog.New(slog.DiscardHandler)))
	defer hooks.Stop()
	g := access.New(rules(mqtttest.PasswordLine(t, "ann", "old")), hooks)
	socket, _ := net.Pipe()
	connect := mqtttest.ConnectPacket(mqtttest.Options{Username: "ann", Password: "old"})
	rights := must(g.Admit(t.Context(), access.Login{Socket: socket, Client: "c", Connect: &connect, OnRecheck: func(error) {}}))
	defer rights.Close(nil, true)

	if g.Reload(t.Context(), rules("")); rights.Revoked() {
		t.Fatal("the pass is revoked, though the hook admits it")
	}
	if g.Reload(t.Context(), rules(mqtttest.PasswordLine(t, "ann", "new"))); !rights.Revoked() {
		t.Fatal("the pass holds, though the file has another password")
	}
}

func TestReloadJudgesAFleetWithoutAHashForEachConnection(t *testing.T) {
	rules := func(scheme passwd.Scheme, user, password string) *auth.Rules {
		return &auth.Rules{Passwords: must(passwd.Parse(passwd.Set("", user, must(passwd.NewHash(scheme, password)))))}
	}
	for _, c := range []struct {
		name, user, password string
		revoked              bool
	}{
		{"user removed", "other", "old", true},
		{"password changed", "fleet", "new", true},
		{"password hashed anew", "fleet", "old", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			const fleet = 10_000 // minutes of Argon2
			socket, _ := net.Pipe()
			g, judged := access.New(rules(passwd.PBKDF2, "fleet", "old"), new(access.Hooks)), 0
			connect := &packets.Packet{Connect: packets.ConnectParams{Username: []byte("fleet"), Password: []byte("old")}}
			for range fleet {
				if _, err := g.Admit(t.Context(), access.Login{Socket: socket, Connect: connect, OnRecheck: func(cause error) {
					if (cause != nil) == c.revoked {
						judged++
					}
				}}); err != nil {
					t.Fatal(err)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), eventually.Timeout)
			defer cancel()
			if g.Reload(ctx, rules(passwd.Argon2id, c.user, c.password)); judged != fleet {
				t.Errorf("%d of %d connections were rightly judged in time", judged, fleet)
			}
		})
	}
}

func TestTokenExpiresOnTimeAfterAReloadOfTheSameKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret := []byte("thirty-two characters, no fewer.")
		kind := withToken(jose.HS256, secret, secret) // It lasts for an hour.
		g := access.New(kind.load(), new(access.Hooks))
		connect := &packets.Packet{Connect: packets.ConnectParams{Password: []byte(kind.password)}}
		rights := must(g.Admit(t.Context(), access.Login{Socket: kind.socket, Connect: connect, OnRecheck: func(error) {}}))
		g.Reload(t.Context(), kind.load())
		if time.Sleep(time.Hour - time.Second); rights.Revoked() {
			t.Error("the rights are revoked early")
		}
		if time.Sleep(2 * time.Second); !rights.Revoked() {
			t.Error("the rights outlast the token")
		}
	})
}
