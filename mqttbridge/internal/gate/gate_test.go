package gate_test

import (
	"log/slog"
	"net"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/access"
	"github.com/braidmq/braidmq/internal/mqtttest"
	"github.com/braidmq/braidmq/internal/passwd"
	"github.com/braidmq/braidmq/mqttbridge/internal/gate"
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
	rules := func(passwords string) *access.Rules { return &access.Rules{Passwords: must(passwd.Parse(passwords))} }
	hooks := must(gate.StartHooks(mqtt.New(nil), []mqtt.HookLoadConfig{{Hook: new(admitsAll)}}, slog.New(slog.DiscardHandler)))
	defer hooks.Stop()
	g := gate.New(rules(mqtttest.PasswordLine(t, "ann", "old")), hooks)
	socket, _ := net.Pipe()
	connect := mqtttest.ConnectPacket(mqtttest.Options{Username: "ann", Password: "old"})
	pass := must(g.Admit(t.Context(), gate.Arrival{Socket: socket, Client: "c", Connect: &connect, Review: func(error) {}}))
	defer pass.Close(nil, true)

	if g.Reload(t.Context(), rules("")); pass.Revoked() {
		t.Fatal("the pass is revoked, though the hook admits it")
	}
	if g.Reload(t.Context(), rules(mqtttest.PasswordLine(t, "ann", "new"))); !pass.Revoked() {
		t.Fatal("the pass holds, though the file has another password")
	}
}
