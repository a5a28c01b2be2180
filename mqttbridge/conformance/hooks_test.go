package conformance

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// tenantHook admits whoever has the password "open", and renames that user. It denies each
// topic and filter that ends in /out, and the history of those that end in /live. It refuses
// the client ids that are closed.
type tenantHook struct {
	mqtt.HookBase
	// also is one more event that it claims to provide.
	also []byte
	// closed holds client ids, and left why each one's connection has ended.
	closed, left sync.Map
}

func (*tenantHook) ID() string { return "tenants" }

func (h *tenantHook) Provides(event byte) bool {
	return slices.Contains(append([]byte{mqtt.OnConnect, mqtt.OnConnectAuthenticate, mqtt.OnACLCheck, mqtt.OnDisconnect}, h.also...), event)
}

func (*tenantHook) OnConnect(_ *mqtt.Client, pk packets.Packet) error {
	return map[string]error{"banned": packets.ErrBanned, "broken": errors.New("no such password: broken")}[string(pk.Connect.Password)]
}

func (h *tenantHook) OnConnectAuthenticate(cl *mqtt.Client, pk packets.Packet) bool {
	if _, closed := h.closed.Load(cl.ID); closed || string(pk.Connect.Password) != "open" {
		return false
	}
	cl.Properties.Username = append([]byte("tenant-"), cl.Properties.Username...)
	return true
}

func (*tenantHook) OnACLCheck(cl *mqtt.Client, topic string, _ bool) bool {
	unreplayed := strings.HasPrefix(topic, "$replay/") && strings.HasSuffix(topic, "/live")
	return string(cl.Properties.Username) == "ann" || !strings.HasSuffix(topic, "/out") && !unreplayed
}

func (h *tenantHook) OnDisconnect(cl *mqtt.Client, cause error, _ bool) { h.left.Store(cl.ID, cause) }

func TestAccess_Hooks(t *testing.T) {
	t.Parallel()
	hook := new(tenantHook)
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), Hooks: []mqtt.HookLoadConfig{{Hook: hook}},
		PasswordFile: mqtttest.TempFile(t, passwordOf(t, "ann")),
		ACLFile:      mqtttest.TempFile(t, rules("ann", "#")+rules("tenant-bob", "#", "deny +/filed/x", history("#"))),
	})
	run := func(name string, test func(authFixture)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inVersions(t, since311, func(s *fixture) { test(newAuthFixture(s, nil, "bob", "ann")) }, n.MQTTAddr())
		})
	}
	run("refusals", func(p authFixture) {
		p.open(claiming("bob", "wrong", p.transient())).expectRefusal(0x86, 4)
		p.open(claiming("ann", "open", p.transient())).expectRefusal(0x86, 4) // the file has her
		p.open(claiming("bob", "banned", p.transient())).expectRefusal(0x8A, 5)
		c := p.open(claiming("bob", "broken", p.transient()))
		c.expectRefusal(0x87, 5)
		p.equal("whether the hook's words are passed on", strings.Contains(c.Connack.Properties.ReasonString, "broken"), false)
	})
	run("a topic needs both the hook and the file", func(p authFixture) {
		admin, c, no := p.connectAdmin(), p.connect(claiming("bob", "open", p.transient())), p.code(0x87, 0x80)
		p.expectToBeUser(c)
		c.expectDenied(message(p.topic+"/filed/x", "denied", 1))
		p.equal("the codes", c.Subscribe(filter(p.out, 1), filter("$replay/last=1/"+p.out, 1), filter("$share/g/"+p.out, 1)), []byte{no, no, no})
		admin.Publish(message(p.out, "denied", 1), message(p.topic+"/filed/x", "denied", 1), message(p.in, "marker", 1))
		c.ExpectPayloads("marker")
	})
	run("history is asked for under a name of its own", func(p authFixture) {
		live, admin, c := p.topic+"/live", p.connectAdmin(), p.connect(claiming("bob", "open", p.transient()))
		admin.Publish(message(live, "denied", 1), message(p.out, "denied", 1), message(p.in, "history", 1))
		p.equal("the codes", c.ask([]string{"from", "1h"}, live, p.both).ReasonCodes, []byte{p.code(0x87, 0x80), 1})
		admin.Publish(message(live, "live", 1))
		c.ExpectPayloads("history", "live")
	})
	run("a group keeps the message that a member is denied", func(p authFixture) {
		group := filter("$share/g/"+p.topic+"/+", 1)
		admin, c := p.connectAdmin(), p.connect(claiming("bob", "open", p.device()), group)
		admin.Publish(message(p.out, "work", 1))
		c.ExpectEnd(0x87)
		p.connectAdmin(group).ExpectPayloads("work")
	})
	run("a reload asks again", func(p authFixture) {
		staying, cut := p.connect(claiming("bob", "open", p.transient())), p.connect(claiming("bob", "open", p.transient()))
		hook.closed.Store(cut.options.ID, true)
		p.must(n.Reload())
		cut.ExpectEnd(0x87)
		p.expectToBeUser(staying)
		eventually.Check(p, func() error {
			if cause, _ := hook.left.Load(cut.options.ID); cause == nil {
				return errors.New("OnDisconnect has not been told a cause")
			}
			return nil
		})
	})
}

func TestAccess_HookAloneAllowsAReplayOnlyIfItIsSaidToCheckThem(t *testing.T) {
	t.Parallel()
	for _, checks := range []bool{false, true} {
		n := ownNode(t, node.Config{DataDir: t.TempDir(), Hooks: []mqtt.HookLoadConfig{{Hook: new(tenantHook)}}, HooksCheckReplays: checks})
		inVersions(t, since311, func(s *fixture) {
			c, want := s.connect(claiming("bob", "open", s.transient())), s.code(0x87, 0x80)
			if checks {
				want = 1
			}
			s.equal("the codes", c.Subscribe(filter(s.topic+"/a", 1), filter("$replay/last=1/"+s.topic, 1)), []byte{1, want})
		}, n.MQTTAddr())
	}
}

func TestAccess_HookThatCountsOnAnotherEventStopsTheStart(t *testing.T) {
	t.Parallel()
	n, err := startNode(node.Config{DataDir: t.TempDir(), Hooks: []mqtt.HookLoadConfig{{Hook: &tenantHook{also: []byte{mqtt.OnPublish}}}}})
	if err == nil {
		_ = n.Close()
	}
	if err == nil || !strings.Contains(err.Error(), `hook "tenants" provides`) {
		t.Fatalf("got %v, want an error that names the hook", err)
	}
}
