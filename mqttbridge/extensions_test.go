package mqttbridge_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/mqttbridge/internal/storetest"
)

func extended(pairs ...string) mqtttest.Options {
	o := persistent(v5)
	o.Properties.User = mqtttest.UserProperties(pairs...)
	return o
}

func producer() mqtttest.Options  { return extended("braid-producer", "p") }
func committer() mqtttest.Options { return extended("braid-commit", "true") }

var extensions = map[string]func() mqtttest.Options{"producer": producer, "commits": committer}

func numbered(seq string) packets.Packet {
	pk := mqtttest.Message("t", seq)
	pk.Properties.User = mqtttest.UserProperties("braid-seq", seq)
	return pk
}

// startIsland makes the bridge an island. It returns a function that applies an entry to the fork alone.
func (s *stepped) startIsland() (applyInFork func(appended)) {
	origin := ident.Origin{Node: "test", Incarnation: storetest.Origin}
	fork := s.store.Fork(origin.Node)
	s.Cut(fork.Fork)
	return func(a appended) {
		b := entry.Batch{Origin: origin, First: fork.Origin(origin.Incarnation).AppliedThrough + 1}
		b.Add(a.Append(nil))
		s.ForkApplied(fork.CommitAt(0, b))
	}
}

// withInflight commits progress until one has this many deliveries in flight, and returns that uncommitted.
func (s *stepped) withInflight(n int) appended {
	s.t.Helper()
	for {
		a := next[*entry.Progress](s)
		if len(a.Op.(*entry.Progress).Inflight) == n {
			return a
		}
		s.commit(a)
	}
}

// withUncommitted returns a client that commits, and has read and acknowledged these messages without committing them.
func (s *stepped) withUncommitted(o mqtttest.Options, payloads ...string) *mqtttest.Client {
	s.t.Helper()
	c := s.connect(o)
	s.subscribe(c, packets.Subscription{Filter: "t", Qos: 1, RetainHandling: 2})
	var puts []appended
	for i, payload := range payloads {
		puts = append(puts, put(payload, ident.Version(i+1)))
	}
	s.commit(puts...)
	binding := s.withInflight(len(payloads))
	c.Queue(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}})
	c.ExpectNext(packets.Pingresp) // nothing is sent before it is recorded
	s.commit(binding)
	c.ExpectPayloads(payloads...)
	return c
}

func (s *stepped) request(c *mqtttest.Client, body string) (id uint16) {
	s.t.Helper()
	id = c.QueueWithID(mqtttest.Message("$braid/commit", body))
	s.send(c)
	return id
}

func TestProducerAwaitsTheQuorumUnderLocalAck(t *testing.T) {
	t.Parallel()
	s := newStepped(t, localAck)
	plain, producing := s.connect(persistent(v5)), s.connect(producer())
	for _, c := range []struct {
		name   string
		client *mqtttest.Client
		pk     packets.Packet
		want   *entry.Numbering
	}{
		{"plain connection", plain, numbered("4"), nil},
		{"numbered", producing, numbered("4"), &entry.Numbering{Producer: "p", Number: 4}},
		{"a repeat", producing, numbered("2"), &entry.Numbering{Producer: "p", Number: 2, Follows: 4}},
		{"no number", producing, mqtttest.Message("t", ""), &entry.Numbering{Producer: "p", Follows: 4}},
		{"no number at QoS 0", producing, mqtttest.AtQoS0(mqtttest.Message("t", "")), nil},
		{"numbered at QoS 0", producing, mqtttest.AtQoS0(numbered("5")), &entry.Numbering{Producer: "p", Number: 5, Follows: 4}},
	} {
		c.client.QueueWithID(c.pk)
		s.send(c.client)
		p := next[*entry.Publish](s).Op.(*entry.Publish)
		if numbers := c.want != nil; p.AwaitsQuorum != numbers || (p.Numbering != nil) != numbers || numbers && *p.Numbering != *c.want {
			t.Errorf("%s: awaits the quorum: %t, with %+v; want %+v", c.name, p.AwaitsQuorum, p.Numbering, c.want)
		}
	}
}

func TestProducerWhoseNodeHasLostANumberIsEnded(t *testing.T) {
	t.Parallel()
	s := newStepped(t)
	c := s.connect(producer())
	c.QueueWithID(numbered("1"))
	c.QueueWithID(numbered("2"))
	s.send(c)
	next[*entry.Publish](s)
	s.commit(appended{Entry: entry.Entry{Op: new(entry.Missing)}}, appended{Entry: next[*entry.Publish](s).Entry})
	if c.ExpectEnd(0x89); s.store.Head().Position != 0 {
		t.Error("the number behind the lost one was logged")
	}
}

func TestProducerConnectThatWasHeldUpFencesNobody(t *testing.T) {
	s := newStepped(t)
	stuck := s.dial(producer())
	late := next[*entry.Connect](s)
	stuck.Close()
	c := s.connect(producer())
	s.commit(late)
	c.QueueWithID(numbered("1"))
	s.send(c)
	s.commit(next[*entry.Publish](s))
	if c.Expect(packets.Puback); s.store.Head().Position != 1 {
		t.Error("the newer connection was fenced")
	}
}

func TestConfirmationFollowsTheProgressThatHasTheCommit(t *testing.T) {
	s, o := newStepped(t), committer()
	c := s.withUncommitted(o, "1", "2", "3")
	first := s.request(c, `{"deliveries":[[1,1]]}`)
	underWay := s.withInflight(2)
	second := s.request(c, `{"deliveries":[[3,3]]}`)
	c.Ping() // fails on a PUBACK
	s.commit(underWay)
	c.ExpectAnswer(packets.Puback, first)
	underWay = s.withInflight(1)
	c.Ping()
	s.commit(underWay)
	c.ExpectAnswer(packets.Puback, second)
	if stored, err := s.store.Session(o.ID); err != nil || len(stored.Inflight) != 1 || stored.Inflight[0].Position != 2 {
		t.Errorf("%+v is in flight, error %v", stored.Inflight, err)
	}
}

func TestConnectionThatIsEndingConfirmsNothing(t *testing.T) {
	s := newStepped(t)
	c := s.withUncommitted(committer(), "1")
	s.request(c, `{"deliveries":[[1,1]]}`)
	progress := s.withInflight(0)
	s.commit(appended{Entry: entry.Entry{Client: progress.Client, Op: &entry.Evict{Holder: progress.Epoch}}}, progress)
	c.ExpectEnd(0x8E)
}

func TestIslandRefusesWhatNeedsAQuorum(t *testing.T) {
	for name, options := range extensions {
		t.Run(name, func(t *testing.T) {
			s := newStepped(t, localAck)
			underWay := s.dial(options())
			connect := next[*entry.Connect](s)
			s.startIsland()(connect)
			for _, c := range []*mqtttest.Client{underWay, s.dial(options())} {
				if pk := c.Expect(packets.Connack); pk.ReasonCode != 0x88 || !strings.Contains(pk.Properties.ReasonString, "need a quorum") {
					t.Errorf("CONNACK has code %#x and reason %q", pk.ReasonCode, pk.Properties.ReasonString)
				}
			}
			if d := next[*entry.Disconnect](s).Op.(*entry.Disconnect); !d.Withdrawn {
				t.Error("the connect that was under way is not withdrawn")
			}
			s.Stranded(s.store.Head(), errors.New("the test is over"))
		})
	}
}

// The cluster would stamp the will at the heal, above all that the device has said since.
func TestIslandEndsWhatNeedsAQuorumAndLogsItsWill(t *testing.T) {
	for name, options := range extensions {
		t.Run(name, func(t *testing.T) {
			s, o := newStepped(t, localAck), options()
			o.Will = new(mqtttest.Retained("status", "gone"))
			c := s.connect(o)
			s.startIsland()
			c.ExpectEnd(0x89)
			if will := next[*entry.Publish](s).Op.(*entry.Publish); will.WillOf == nil {
				t.Errorf("logged %+v", will)
			}
			next[*entry.Disconnect](s)
		})
	}
}

func TestIslandConfirmsAndSkipsNothing(t *testing.T) {
	t.Parallel()
	s, o := newStepped(t, localAck), committer()
	c := s.withUncommitted(o, "1", "2")
	s.request(c, `{"deliveries":[[1,1]]}`)
	progress := s.withInflight(1)

	// Position 3 is another message on each side of the cut.
	applyInFork := s.startIsland()
	applyInFork(progress)
	applyInFork(put("island", 10))
	c.ExpectEnd(0x89)
	s.commit(put("cluster", 11), progress, next[*entry.Disconnect](s), put("island", 10))
	s.Rejoined(s.store.Head())

	c = s.connect(o)
	c.ExpectDeliveries(again("2"))
	s.commit(s.withInflight(3))
	got := []string{string(c.Receive().Payload), string(c.Receive().Payload)}
	if !slices.Equal(got, []string{"cluster", "island"}) {
		t.Errorf("got %q after the heal", got)
	}
}
