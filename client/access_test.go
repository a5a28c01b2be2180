package client_test

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"testing"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// aclFixture is a fixture on a node where ann may use all topics but those that end in /out, and
// the admin all.
type aclFixture struct {
	fixture
	node   *node.Node
	config node.Config
}

const (
	adminRules = "user admin\ntopic #\n"
	annRules   = "user ann\ntopic #\n"
	notOut     = "topic deny +/out\n"
)

func user(name string) client.Cluster {
	return client.Cluster{Username: name, Password: name + "-secret"}
}

// Each test takes its turn, since some change the rules.
func TestOnAGuardedNode(t *testing.T) {
	t.Parallel()
	config := node.Config{
		PasswordFile: mqtttest.TempFile(t, mqtttest.PasswordLine(t, "ann", "ann-secret")+mqtttest.PasswordLine(t, "admin", "admin-secret")),
		ACLFile:      mqtttest.TempFile(t, ""),
	}
	n := ownNode(t, config)
	for name, test := range map[string]func(aclFixture){
		"a Reader gets what its user may read":      readsWhatIsAllowed,
		"a refusal is not tried again":              endsWhenRefused,
		"a denied message ends a Writer":            endsWhenDenied,
		"a Reader ends when its group is denied":    endsWithoutItsGroup,
		"what is no longer readable is not owed":    forgetsWhatIsDenied,
		"each connection asks for its own password": asksForEachPassword,
	} {
		t.Run(name, func(t *testing.T) {
			s := aclFixture{fixtureAt(t, n.MQTTAddr()), n, config}
			s.allow(annRules + notOut)
			test(s)
		})
	}
}

func (s aclFixture) allow(rules string) {
	s.Helper()
	s.must(os.WriteFile(s.config.ACLFile, []byte(adminRules+rules), 0o600))
	s.must(s.node.Reload())
}

// to is a message whose payload is its topic's last level.
func (s aclFixture) to(level string) client.Message {
	return client.Message{Topic: s.topic + "/" + level, Payload: []byte(level)}
}

func (s aclFixture) sendAs(name string, levels ...string) {
	s.Helper()
	w := s.writer(client.WriterConfig{Cluster: user(name)})
	for _, level := range levels {
		s.must(w.Write(s.ctx, s.to(level)))
	}
	s.must(w.Close(s.ctx))
}

func (s aclFixture) refused(err error, code byte, words string) {
	s.Helper()
	s.equal("the code", as[*client.RefusedError](s.fixture, err).Code, code)
	s.errorContains(err, words)
}

func readsWhatIsAllowed(s aclFixture) {
	s.sendAs("admin", "out", "a", "out")
	for _, config := range []client.ReaderConfig{{Cluster: user("ann"), From: "earliest"}, {Cluster: user("ann"), Last: 1}} {
		_, err := s.tryReader(config)
		s.refused(err, 0x87, `add "topic read $replay/`+s.topic)
	}
	s.allow(annRules + notOut + "topic read $replay/#\n")
	config := client.ReaderConfig{Cluster: user("ann"), Session: s.topic, From: "earliest"}
	r := s.reader(config)
	s.sendAs("admin", "out")
	s.sendAs("ann", "b")
	s.must(r.Commit(s.ctx, s.expect(r, "a", "b")...))
	s.must(r.Close(s.ctx))

	s.allow(annRules)
	s.sendAs("ann", "marker")
	config.From = ""
	s.expect(s.reader(config), "marker")
}

func endsWhenRefused(s aclFixture) {
	owner := s.writer(client.WriterConfig{Cluster: user("admin"), Producer: s.topic})
	s.flush(owner, 0)
	s.reader(client.ReaderConfig{Cluster: user("admin"), Session: s.topic})
	for _, c := range []struct {
		cluster client.Cluster
		code    byte
		words   string
	}{
		{client.Cluster{}, 0x87, "without credentials"},
		{client.Cluster{Username: "ann", Password: "wrong"}, 0x86, "password is wrong"},
		{user("ann"), 0x87, "belongs to another user"},
	} {
		_, err := s.tryReader(client.ReaderConfig{Cluster: c.cluster, Session: s.topic})
		s.refused(err, c.code, c.words)
		_, err = s.writer(client.WriterConfig{Cluster: c.cluster, Producer: s.topic}).Flush(s.ctx)
		s.refused(err, c.code, c.words)
	}
}

func endsWhenDenied(s aclFixture) {
	config, c := client.WriterConfig{Cluster: user("ann"), Producer: s.topic}, new(faultyNetwork)
	config.Cluster.Dial = c.dial
	c.unplug() // so that all three are taken, and go out together
	w := s.writer(config)
	for _, level := range []string{"a", "out", "b"} {
		s.must(w.Write(s.ctx, s.to(level)))
	}
	c.plug()
	err := w.Close(s.ctx)
	s.refused(err, 0x87, s.topic+"/out")
	left := as[*client.WriteError](s.fixture, err)
	s.equal("in doubt", left.InDoubt, []client.Numbered{})
	s.equal("unwritten", left.Unwritten, []client.Numbered{{Message: s.to("out"), Seq: 2}, {Message: s.to("b"), Seq: 3}})
	s.flush(s.writer(config), 1)
}

func endsWithoutItsGroup(s aclFixture) {
	config := client.ReaderConfig{Cluster: user("ann"), Group: "g", Session: s.topic}
	_, err := s.tryReader(config)
	s.refused(err, 0x87, "needs read access")

	s.allow(annRules)
	r := s.reader(config)
	s.allow(annRules + notOut)
	_, err = r.Read(s.ctx)
	s.refused(err, 0x87, "needs read access")
	s.sendAs("admin", "out")
	s.expect(s.reader(client.ReaderConfig{Cluster: user("admin"), Group: "g"}), "out")
}

func forgetsWhatIsDenied(s aclFixture) {
	s.allow(annRules)
	config, c := client.ReaderConfig{Cluster: user("ann"), Session: s.topic}, new(faultyNetwork)
	config.Cluster.Dial = c.dial
	r := s.reader(config)
	s.sendAs("admin", "out", "out", "a")
	held := s.expect(r, "out", "out", "a")
	s.allow(annRules + notOut)
	c.replug()
	s.sendAs("admin", "b")
	s.must(r.Commit(s.ctx, held[0], s.expect(r, "b")[0]))
	s.must(r.Close(s.ctx))
	s.expect(s.reader(config), "a")
}

func asksForEachPassword(s aclFixture) {
	var calls atomic.Int32
	c := new(faultyNetwork)
	w := s.writer(client.WriterConfig{Cluster: client.Cluster{
		Dial: c.dial, Username: "ann", Password: "not used",
		NewPassword: func(context.Context) (string, error) {
			switch calls.Add(1) {
			case 1:
				return "", errors.New("the issuer is down")
			case 2:
				return "ann-secret", nil
			}
			return "stale", nil
		},
	}})
	s.write(w, "a")
	s.flush(w, 1)
	c.dropSent.Store(true)
	s.write(w, "b")
	c.replug()
	err := w.Close(s.ctx)
	s.refused(err, 0x86, "password is wrong")
	left := as[*client.WriteError](s.fixture, err)
	s.equal("the messages left", append(left.InDoubt, left.Unwritten...), []client.Numbered{{Message: s.message("b"), Seq: 2}})
}
