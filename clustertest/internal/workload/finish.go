package workload

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
)

// Finish lets the clients complete their work on a healthy cluster, and records its log, retained values and digests.
func (c *Clients) Finish() {
	c.stopSending()
	c.await("the senders", c.underLock(func() error {
		if len(c.busy) > 0 {
			return fmt.Errorf("%q have not finished", slices.Sorted(maps.Keys(c.busy)))
		}
		return nil
	}))
	c.await("the nodes", c.checkIdle)
	c.await("the replay", c.replay)
	c.await("the subscribers", c.underLock(func() error {
		if owed := c.history.Owed(); owed > 0 {
			return fmt.Errorf("%d deliveries are owed", owed)
		}
		return nil
	}))
	c.await("the records", c.readRecords)
	c.Stop()
	c.await("the digests", c.readDigests)
}

// await polls check. A timeout is recorded and does not end the test, so that the history is still checked.
func (c *Clients) await(what string, check func() error) {
	deadline := c.now() + eventually.Timeout
	for err := check(); err != nil; err = check() {
		if c.now() > deadline || !wake.Sleep(c.t.Context(), 200*time.Millisecond) {
			c.reportError("waiting for "+what, err)
			return
		}
	}
}

// checkIdle checks that all is shipped, and that the devices' sessions have ended and so published their wills.
func (c *Clients) checkIdle() error {
	for _, n := range c.nodes {
		s, err := api.Get[api.Status](c.running, n.URL("/v1/status"))
		if err != nil {
			return err
		}
		if !s.Ready || s.Island || s.OriginLog.Unshipped > 0 || s.Sessions > uint64(len(c.sessions)) {
			return fmt.Errorf("%s is not at rest with %d sessions: %+v", n.Name, len(c.sessions), s)
		}
	}
	return nil
}

// replay records the whole log. It publishes a marker message to find the end.
func (c *Clients) replay() error {
	conn, err := c.dial(c.running, c.newRandom().pick(c.nodes), mqtttest.Options{ID: "replay", Version: 5}, eventually.Timeout)
	if err != nil {
		return err
	}
	defer conn.close()
	subscribe := mqtttest.SubscribePacket(packets.Subscription{Filter: "#", Qos: 1, RetainAsPublished: true})
	subscribe.Properties.User = mqtttest.UserProperties("braid-from", "earliest", "braid-meta", "true")
	conn.QueueWithID(subscribe)
	end := mqtttest.Unique()
	conn.QueueWithID(mqtttest.Message(end, ""))
	var log []history.Entry
	var wills []history.ID
	for {
		pk, err := conn.receive()
		if err != nil {
			return err
		}
		switch id, topic := history.ParseID(string(pk.Payload)), pk.TopicName; {
		case topic == end:
			c.locked(func() { c.history.Log, c.history.Wills = log, wills })
			return nil
		case strings.HasPrefix(topic, willPrefix):
			wills = append(wills, id)
		case strings.HasPrefix(topic, dataPrefix), strings.HasPrefix(topic, commandPrefix), strings.HasPrefix(topic, history.RecordPrefix):
			log = append(log, history.Entry{
				ID: id, Topic: unique.Make(topic).Value(), Version: strings.Clone(mqtttest.UserProperty(pk, "braid-version")),
				Retained: pk.FixedHeader.Retain, Late: mqtttest.UserProperty(pk, "braid-late") == "true",
			})
		}
	}
}

func (c *Clients) readRecords() error {
	for _, n := range c.nodes {
		reader := c.newRecordReader(n)
		defer reader.client.CloseIdleConnections()
		for i := range records {
			r, err := reader.read(c.running, recordTopic(i), false)
			if err != nil {
				return err
			}
			r.Run, r.Final = 0, true // the pollers' runs start at 1
			addTo(c, &c.history.Readings, r)
		}
	}
	return nil
}

func (c *Clients) readDigests() error {
	var digests []history.Digest
	for _, n := range c.nodes {
		d, err := readDigest(c.t.Context(), n)
		if err != nil {
			return err
		}
		d.Final = true
		digests = append(digests, d)
		if d.Index != digests[0].Index {
			return fmt.Errorf("the nodes are at different commits: %+v", digests)
		}
	}
	addTo(c, &c.history.Digests, digests...)
	return nil
}
