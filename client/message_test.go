package client_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

func everyField(topic string) client.Message {
	return client.Message{
		Topic: topic + "/é", Payload: []byte{0, 0xff}, Retain: true, Expiry: time.Hour,
		ContentType: "a/b", ResponseTopic: "answers", CorrelationData: []byte{0, 1},
		Properties: []client.Property{{Key: "k", Value: "2"}, {Key: "", Value: ""}, {Key: "k", Value: "1"}},
	}
}

func (s fixture) errorContains(err error, want string) {
	s.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		s.Errorf("got %.200v, want an error with %q", err, want)
	}
}

func TestEveryFieldMakesTheRoundTrip(t *testing.T) {
	s := newFixture(t)
	live := s.reader(client.ReaderConfig{})
	sent := []client.Message{everyField(s.topic), {Topic: s.topic}}
	s.send(sent...)
	for r, replayed := range map[*client.Reader]bool{live: false, s.reader(client.ReaderConfig{From: "earliest"}): true} {
		got := s.take(r, 2)
		s.equal("some expiry is left", got[0].Expiry > 0 && got[0].Expiry <= time.Hour, true)
		got[0].Expiry = time.Hour
		s.equal("versions rise", got[0].Version < got[1].Version, true)
		for i, d := range got {
			s.equal("the message", d.Message, sent[i])
			s.equal("its labels", []any{d.Seq, d.Lane, d.Late, d.Replayed, d.Token != "", d.Origin != ""}, []any{uint64(i + 1), 0, false, replayed, true, true})
		}
	}
}

func TestMessagesOfPlainClientsAreReadAtAnyQoS(t *testing.T) {
	s := newFixture(t)
	r := s.reader(client.ReaderConfig{})
	plain := mqtttest.Connect(t, s.addr, mqtttest.Options{ID: s.topic})
	plain.Publish(mqtttest.AtQoS0(mqtttest.Message(s.topic, "0")), mqtttest.AtQoS2(mqtttest.Message(s.topic, "2")))
	got := s.expect(r, "0", "2")
	s.equal("the number", got[0].Seq, uint64(0))
	s.must(r.Commit(s.ctx, got...))
}

func TestABadMessageIsRefusedAndTheWriterGoesOn(t *testing.T) {
	s := newFixture(t)
	w, long := s.writer(client.WriterConfig{}), strings.Repeat("x", 1<<16)
	for want, m := range map[string]client.Message{
		`topic ""`:           {},
		`topic "a/#"`:        {Topic: "a/#"},
		`topic "xxx`:         {Topic: long},
		`topic "\xff"`:       {Topic: "\xff"},
		`response topic "+"`: {Topic: "t", ResponseTopic: "+"},
		"are the broker's":   {Topic: "t", Properties: []client.Property{{Key: "braid-seq"}}},
		"a property's key":   {Topic: "t", Properties: []client.Property{{Key: "\x00"}}},
		"a property's value": {Topic: "t", Properties: []client.Property{{Value: long}}},
		"correlation data":   {Topic: "t", CorrelationData: []byte(long)},
		"content type":       {Topic: "t", ContentType: "\xff"},
		"expiry must":        {Topic: "t", Expiry: -1},
		"136 years":          {Topic: "t", Expiry: 1 << 32 * time.Second},
	} {
		s.errorContains(w.Write(s.ctx, m), want)
	}
	s.write(w, "good")
	s.flush(w, 1)
}

func TestBadConfigIsRefused(t *testing.T) {
	s, nowhere := fixtureAt(t, "node:1"), &faultyNetwork{unplugged: true}
	for want, spoil := range map[string]func(*client.Cluster){
		"no node":         func(c *client.Cluster) { c.Nodes = nil },
		"want host:port":  func(c *client.Cluster) { c.Nodes = append(c.Nodes, "ws://a") },
		"from 1 to":       func(c *client.Cluster) { c.Keepalive = time.Second - 1 },
		"65535 seconds":   func(c *client.Cluster) { c.Keepalive = 1 << 16 * time.Second },
		"recovery window": func(c *client.Cluster) { c.RecoveryWindow = -1 },
		"password":        func(c *client.Cluster) { c.Password = strings.Repeat("x", 1<<16) },
		"user name":       func(c *client.Cluster) { c.Username = "\x00" },
	} {
		cluster := s.cluster(nowhere.cluster())
		spoil(&cluster)
		_, err := client.NewWriter(client.WriterConfig{Cluster: cluster})
		s.errorContains(err, want)
		_, err = client.NewReader(s.ended, client.ReaderConfig{Cluster: cluster, Filters: []string{"t"}})
		s.errorContains(err, want)
	}
	for want, config := range map[string]client.WriterConfig{
		"negative": {BufferBytes: -1}, "256 bytes": {Producer: strings.Repeat("x", 257)}, "UTF-8": {Producer: "\xff"},
	} {
		config.Cluster = s.cluster(nowhere.cluster())
		_, err := client.NewWriter(config)
		s.errorContains(err, want)
	}
	one := []string{"t"}
	for want, config := range map[string]client.ReaderConfig{
		"no filter":             {},
		`filter "a/#/b"`:        {Filters: []string{"a/#/b"}},
		`filter "$share/g/t"`:   {Filters: []string{"$share/g/t"}},
		"a replay apart":        {Filters: []string{"$replay/last=1/t"}},
		"more than 4096":        {Filters: strings.Fields(strings.Repeat("t ", limits.Filters+1))},
		"reads one filter":      {Filters: []string{"a", "b"}, Group: "g"},
		`group "a/b"`:           {Filters: one, Group: "a/b"},
		`group "+"`:             {Filters: one, Group: "+"},
		"a group cannot replay": {Filters: one, Group: "g", Last: 1},
		"only a group":          {Filters: one, Ordered: true},
		"a count":               {Filters: one, Last: -1},
		"a size":                {Filters: one, BufferBytes: -1},
		"a duration":            {Filters: one, SessionExpiry: -1},
		"negative":              {Filters: one, Patience: -1},
		"session's name":        {Filters: one, Session: "\x00"},
		"starting point":        {Filters: one, From: "\xff"},
	} {
		config.Cluster = s.cluster(nowhere.cluster())
		_, err := client.NewReader(s.ended, config)
		s.errorContains(err, want)
	}
	s.equal("dials", nowhere.dials.Load(), int64(0))
	_, err := client.NewReader(s.briefly(), client.ReaderConfig{Cluster: s.cluster(nowhere.cluster()), Filters: one})
	s.is(err, context.DeadlineExceeded)
}
