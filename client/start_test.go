package client_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func TestANamedSessionGoesOnFromItsCommits(t *testing.T) {
	s := newFixture(t)
	config := client.ReaderConfig{Session: s.topic}
	s.send(s.message("before"), client.Message{Topic: s.topic, Payload: []byte("retained"), Retain: true})
	r := s.reader(config)
	s.publish("a", "b")
	s.send(client.Message{Topic: "unmatched"})
	s.publish("c", "d")
	got := s.expect(r, "retained", "a", "b", "c", "d")
	s.must(r.Commit(s.ctx, got[4], got[0]))
	s.must(r.Commit(s.ctx, got[2], got[4]))
	s.must(r.Close(s.ctx))

	s.publish("away")
	r = s.reader(config)
	s.equal("the start of a resumed session", r.Start(), "")
	s.expectOnly(r, "a", "c", "away")
}

func TestASessionMayGainFiltersButNotLoseThem(t *testing.T) {
	s := newFixture(t)
	a, all := s.topic+"/a", s.topic+"/#"
	s.must(s.reader(client.ReaderConfig{Session: s.topic, Filters: []string{a}}).Close(s.ctx))
	s.send(client.Message{Topic: a, Payload: []byte("owed")})
	_, err := s.tryReader(client.ReaderConfig{Session: s.topic, Filters: []string{all}})
	s.errorContains(err, "also reads")

	c := new(faultyNetwork)
	r := s.reader(client.ReaderConfig{Cluster: c.cluster(), Session: s.topic, Filters: []string{all, a, all}})
	c.replug()
	s.send(client.Message{Topic: a, Payload: []byte("matches both")})
	s.expectOnly(r, "owed", "matches both")
}

func TestStartingPoints(t *testing.T) {
	s := newFixture(t)
	s.publish("a")
	first := s.reader(client.ReaderConfig{})
	s.publish("b", "c")
	token := s.expect(first, "b")[0].Token
	readers := map[*client.Reader][]string{}
	for _, c := range []struct {
		config client.ReaderConfig
		want   []string
	}{
		{client.ReaderConfig{}, nil},
		{client.ReaderConfig{From: "earliest"}, []string{"a", "b", "c"}},
		{client.ReaderConfig{From: "1h", SkipLate: true}, []string{"a", "b", "c"}},
		{client.ReaderConfig{From: time.Now().Add(-time.Hour).Format(time.RFC3339)}, []string{"a", "b", "c"}},
		{client.ReaderConfig{From: token}, []string{"c"}},
		{client.ReaderConfig{From: first.Start()}, []string{"b", "c"}},
		{client.ReaderConfig{Last: 2}, []string{"b", "c"}},
	} {
		r := s.reader(c.config)
		readers[r] = c.want
		s.equal("it has a start", r.Start() != "", true)
		readers[s.reader(client.ReaderConfig{From: r.Start()})] = c.want
	}
	s.publish("live")
	for r, want := range readers {
		s.expect(r, append(want, "live")...)
	}
}

func TestFromAndLastLeaveASessionWhatItIsOwed(t *testing.T) {
	s := newFixture(t)
	s.publish("old")
	r := s.reader(client.ReaderConfig{Session: s.topic, Last: 1})
	s.must(r.Commit(s.ctx, s.expect(r, "old")...))
	s.must(r.Close(s.ctx))
	for _, config := range []client.ReaderConfig{{Last: 1}, {From: "0s"}, {From: "earliest"}, {From: r.Start()}} {
		s.publish("a", "b")
		config.Session = s.topic
		r := s.reader(config)
		s.must(r.Commit(s.ctx, s.expect(r, "a", "b")...))
		s.expectOnly(r)
		s.must(r.Close(s.ctx))
	}
}

func TestFromAppliesToASessionThatACrashLeftWithoutFilters(t *testing.T) {
	s := newFixture(t)
	s.publish("a")
	mqtttest.Connect(t, s.addr, mqtttest.Options{ID: s.topic, Persistent: true}).Disconnect()
	s.expectOnly(s.reader(client.ReaderConfig{Session: s.topic, From: "earliest"}), "a")
}

func TestAReplayGoesOnAfterACrash(t *testing.T) {
	for name, config := range map[string]client.ReaderConfig{"from": {From: "earliest"}, "last": {Last: 5}} {
		t.Run(name, func(t *testing.T) {
			s, c := newFixture(t), new(faultyNetwork)
			s.publish("a", "b", "c", "d", "e")
			config.Session, config.BufferBytes = s.topic, 1
			crashing := config
			crashing.Cluster = c.cluster()
			r := s.reader(crashing)
			s.must(r.Commit(s.ctx, s.expect(r, "a", "b")[0]))
			c.unplug()
			s.publish("f", "g")
			s.expectOnly(s.reader(config), "b", "c", "d", "e", "f", "g")
		})
	}
}

func TestFromAppliesToAFilterThatIsAddedLater(t *testing.T) {
	s := newFixture(t)
	added := s.topic + "-added"
	s.send(s.message("done"), client.Message{Topic: added, Payload: []byte("history")})
	config := client.ReaderConfig{Session: s.topic, From: "earliest", Filters: []string{s.topic}}
	r := s.reader(config)
	s.must(r.Commit(s.ctx, s.expect(r, "done")...))
	s.must(r.Close(s.ctx))
	s.publish("owed")
	config.Filters = []string{s.topic, added}
	s.expectOnly(s.reader(config), "owed", "history")
}

func TestResetReplacesASessionUnlessItsReplayIsRefused(t *testing.T) {
	s := newFixture(t)
	config := client.ReaderConfig{Session: s.topic}
	s.must(s.reader(config).Close(s.ctx))
	s.publish("a", "b")
	for _, reset := range []bool{false, true} {
		_, err := s.tryReader(client.ReaderConfig{Session: s.topic, From: "nonsense", Reset: reset})
		s.equal("the code", as[*client.RefusedError](s, err).Code, byte(0x83))
		s.errorContains(err, "nonsense")
	}

	r := s.reader(config)
	token := s.expect(r, "a", "b")[0].Token
	s.must(r.Close(s.ctx))
	r = s.reader(client.ReaderConfig{Session: s.topic, From: token, Reset: true})
	s.expectOnly(r, "b")
	s.must(r.Close(s.ctx))

	c := new(faultyNetwork)
	r = s.reader(client.ReaderConfig{Cluster: c.cluster(), Session: s.topic, Filters: []string{s.topic}, Reset: true})
	c.unplug()
	s.publish("a reconnect is no second reset")
	c.plug()
	s.expectOnly(r, "a reconnect is no second reset")
}

func TestTheStartHooksTokenOutranksASessionsCommits(t *testing.T) {
	s := newFixture(t)
	var stored string
	config := client.ReaderConfig{Session: s.topic, OnStart: func(context.Context, client.Grant) (string, error) { return stored, nil }}
	r := s.reader(config)
	s.publish("a", "b")
	stored = s.expect(r, "a")[0].Token // the program stops before it commits
	s.must(r.Close(s.ctx))
	s.expectOnly(s.reader(config), "b")
}

func TestHooksOutsideAGroup(t *testing.T) {
	s := newFixture(t)
	s.publish("a", "b", "c")
	token := s.expect(s.reader(client.ReaderConfig{From: "earliest"}), "a")[0].Token
	var (
		held  []*client.Delivery
		stops []any
		start error
	)
	config := client.ReaderConfig{
		Session: s.topic, Last: 1,
		OnStart: func(context.Context, client.Grant) (string, error) { return token, start },
		OnStop: func(ctx context.Context, r *client.Reader, g client.Grant) {
			_, bounded := ctx.Deadline()
			stops = append(stops, g, bounded, r.Commit(ctx, held...))
		},
	}
	r := s.reader(config)
	held = s.expect(r, "b", "c")[:1]
	s.must(r.Close(s.ctx))
	s.must(r.Close(s.ctx))

	start = errors.New("the database is down")
	_, err := s.tryReader(config)
	s.is(err, start)
	s.equal("the stop hook's grant, deadline and commit", stops, []any{client.Grant{}, true, nil})
	s.expectOnly(s.reader(client.ReaderConfig{Session: s.topic}), "c")
}
