package conformance

import (
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestAccess_PasswordMustBeTheUsersOwn(t *testing.T) {
	withAuth(t, all, func(p authFixture) {
		// First, since a node remembers the password that has passed.
		for range p.nodes {
			p.expectToBeUser(p.connect(as(p.user, p.transient())))
		}
		reasons := map[string]bool{}
		for _, o := range []mqtttest.Options{
			claiming(p.user, "wrong", p.transient()),
			claiming(p.user, "", p.transient()),
			claiming(p.admin, p.user+"-secret", p.transient()),
			claiming("nobody", p.user+"-secret", p.transient()),
		} {
			c := p.open(o)
			c.expectRefusal(0x86, 4)
			reasons[c.Connack.Properties.ReasonString] = true
		}
		p.equal("different reasons, which would tell who is a user", len(reasons), 1)
		p.open(p.transient()).expectRefusal(0x87, 5)
	})
}

func TestAccess_RefusedConnectChangesNothing(t *testing.T) {
	withAuth(t, since311, func(p authFixture) {
		admin, o := p.connectAdmin(filter(p.both, 1)), as(p.user, p.device())
		o.Will = new(message(p.in, "the holder's will", 1))
		intrude := func() {
			for _, persistent := range []bool{false, true} {
				other := mqtttest.Options{ID: o.ID, Version: o.Version, Persistent: persistent, Will: new(message(p.in, "the intruder's will", 1))}
				p.open(claiming(p.user, "wrong", other)).expectRefusal(0x86, 4)
				p.open(as(p.admin, other)).expectRefusal(0x87, 5)
				eager := p.open(other)
				eager.Queue(message(p.in, "sent behind the CONNECT", 0))
				eager.expectRefusal(0x87, 5)
			}
		}
		holder := p.connect(o, filter(p.in, 1))
		intrude()
		holder.expectQuiet()
		holder.Disconnect()
		admin.Publish(message(p.in, "backlog", 1))
		intrude()
		holder.resume().ExpectPayloads("backlog")
		admin.Publish(message(p.in, "marker", 1))
		admin.ExpectPayloads("backlog", "marker")
	})
}

func TestAccess_AnonymousClientsBesideUsers(t *testing.T) {
	t.Parallel()
	n := ownNode(t, node.Config{
		DataDir: t.TempDir(), AllowAnonymous: true,
		PasswordFile: mqtttest.TempFile(t, passwordOf(t, "ann")+passwordOf(t, "eu/bob")),
		ACLFile:      mqtttest.TempFile(t, "topic public/#\npattern clients/%c\npattern users/%u/#\n"+rules("ann", "public/#", "ann/#")),
	})
	run := func(name string, test func(*fixture)) {
		t.Run(name, func(t *testing.T) { t.Parallel(); inVersions(t, since311, test, n.MQTTAddr()) })
	}
	run("a name still needs its password", func(s *fixture) {
		s.open(claiming("ann", "wrong", s.transient())).expectRefusal(0x86, 4)
		s.open(claiming("ann", "", s.transient())).expectRefusal(0x86, 4)
		s.open(as("nobody", s.transient())).expectRefusal(0x86, 4)
	})
	run("rights", func(s *fixture) {
		o := s.transient()
		own, public, anns, byName := "clients/"+o.ID, "public/"+s.topic, "ann/"+s.topic, "users/ann/"+s.topic
		filters := []packets.Subscription{filter(own, 1), filter(public, 1), filter(anns, 1), filter(byName, 1)}
		guest, ann := s.connect(o, filters...), s.connect(as("ann", s.transient()), filters...)
		for _, topic := range []string{anns, byName, "users//x", "clients/other"} {
			guest.expectDenied(message(topic, "denied", 1))
		}
		guest.Publish(message(own, "by id", 1))
		ann.Publish(message(anns, "ann's", 1), message(byName, "by name", 1), message(public, "public", 1))
		guest.ExpectPayloads("by id", "public")
		ann.ExpectPayloads("ann's", "by name", "public")
	})
	run("a name of several levels", func(s *fixture) {
		bob, own := s.connect(as("eu/bob", s.transient())), "users/eu/bob/"+s.topic
		bob.Subscribe(filter(own, 1))
		bob.expectDenied(message("users/eu/"+s.topic, "denied", 1))
		bob.Publish(message(own, "by name", 1))
		bob.ExpectPayloads("by name")
	})
	run("a session without an owner is adopted", func(s *fixture) {
		o, topic := s.device(), "public/"+s.topic
		s.connect(o, filter(topic, 1)).Disconnect()
		s.publisher().Publish(message(topic, "backlog", 1))
		adopted := s.resume(as("ann", o))
		adopted.ExpectPayloads("backlog")
		s.open(o).expectRefusal(0x87, 5)
		adopted.expectQuiet()
	})
}
