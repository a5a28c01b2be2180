package workload

import (
	"context"
	"log/slog"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	pahopackets "github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/braidmq/braidmq/client"
	"github.com/braidmq/braidmq/clustertest/internal/history"
	"github.com/braidmq/braidmq/internal/platform/wake"
)

// burstLoop returns a publishing loop for a client library that reconnects by itself. write must wait until a quorum
// has the messages.
func (c *Clients) burstLoop(name string, write func([]history.ID) error) func() {
	record, random := c.addPublisher(name, true), c.newRandom()
	return func() {
		for c.sending.Err() == nil {
			ids := make([]history.ID, c.nextBurst(c.sending, random))
			for i := range ids {
				ids[i] = history.ID{Sender: name, N: record.Sent}
				record.Sent++
			}
			if err := write(ids); err != nil {
				if c.running.Err() == nil {
					c.reportError(name, err)
				}
				return
			}
			for _, id := range ids {
				record.Acks = append(record.Acks, history.Ack{ID: id, Node: "the cluster", At: c.now()})
			}
		}
	}
}

// startWriter publishes through the Go client's Writer, which is a numbered producer.
func (c *Clients) startWriter(name string) {
	c.t.Helper()
	cluster := client.Cluster{Keepalive: 2 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	for _, n := range c.nodes {
		cluster.Nodes = append(cluster.Nodes, n.MQTT)
	}
	w, err := client.NewWriter(client.WriterConfig{Cluster: cluster, Producer: name})
	c.must(err)
	write := func(ids []history.ID) error {
		for _, id := range ids {
			if err := w.Write(c.running, client.Message{Topic: dataTopic(id), Payload: []byte(id.String())}); err != nil {
				return err
			}
		}
		_, err := w.Flush(c.running)
		return err
	}
	bursts := c.burstLoop(name, write)
	c.goSender(name, func() {
		bursts()
		_ = w.Close(c.running) // Flush has reported any failure
	})
}

// connectPaho subscribes at QoS 2 through eclipse/paho.golang, and returns a function that starts publishing too. The
// library's queue reports no acknowledgements, so a message counts as acknowledged when the subscription receives it.
func (c *Clients) connectPaho() (publish func()) {
	c.t.Helper()
	const name = "paho"
	var (
		record      = c.addSubscriber(subscriberConfig{name: "sub-" + name, prefix: dataPrefix})
		random      = c.newRandom()
		connections atomic.Int32
		echoed      atomic.Int32
		echo        = wake.NewSignal()
	)
	manager, err := autopaho.NewConnection(c.running, autopaho.ClientConfig{
		ServerUrls: []*url.URL{{}}, KeepAlive: 3, SessionExpiryInterval: 3600, ConnectTimeout: 3 * time.Second,
		ReconnectBackoff: autopaho.NewConstantBackoff(100 * time.Millisecond),
		AttemptConnection: func(ctx context.Context, _ autopaho.ClientConfig, _ *url.URL) (net.Conn, error) {
			connections.Add(1)
			socket, err := new(net.Dialer).DialContext(ctx, "tcp", random.pick(c.nodes).MQTT)
			if err != nil {
				return nil, err
			}
			return pahopackets.NewThreadSafeConn(socket), nil
		},
		ClientConfig: paho.ClientConfig{ClientID: name, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(r paho.PublishReceived) (bool, error) {
				id := history.ParseID(string(r.Packet.Payload))
				c.recordDelivery(record, id, connections.Load(), r.Packet.QoS)
				if id.Sender == name {
					echoed.Store(max(echoed.Load(), id.N+1))
					echo.Raise()
				}
				return true, nil
			},
		}},
	})
	c.must(err)
	c.goroutines.Go(func() { <-manager.Done() })
	c.must(manager.AwaitConnection(c.running))
	_, err = manager.Subscribe(c.running, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: dataPrefix + "#", QoS: 2}}})
	c.must(err)
	c.locked(func() { c.sessions[name] = true })

	write := func(ids []history.ID) error {
		for _, id := range ids {
			message := &paho.Publish{Topic: dataTopic(id), QoS: 2, Payload: []byte(id.String())}
			if err := manager.PublishViaQueue(c.running, &autopaho.QueuePublish{Publish: message}); err != nil {
				return err
			}
		}
		for len(ids) > 0 && echoed.Load() <= ids[len(ids)-1].N {
			select {
			case <-echo:
			case <-c.running.Done():
				return c.running.Err()
			}
		}
		return nil
	}
	return func() { c.goSender(name, c.burstLoop(name, write)) }
}

func (c *Clients) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
