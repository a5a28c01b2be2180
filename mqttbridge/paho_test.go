package mqttbridge_test

import (
	"context"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/braidmq/braidmq/internal/eventually"
)

// The other tests decode with mochi, as the broker does. Paho shares no code with it.
func TestPahoResumesOnAnotherNode(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), eventually.Patience)
	defer cancel()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	received := make(chan *paho.Publish, 8)
	connect := func(node int, id string) (*paho.Client, *paho.Connack) {
		socket, err := new(net.Dialer).DialContext(ctx, "tcp", nodes[node])
		must(nil, err)
		t.Cleanup(func() { _ = socket.Close() })
		c := paho.NewClient(paho.ClientConfig{Conn: socket, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(r paho.PublishReceived) (bool, error) {
				received <- r.Packet
				return true, nil
			},
		}})
		connack, err := c.Connect(ctx, &paho.Connect{
			ClientID: id, KeepAlive: 60, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
		})
		must(nil, err)
		return c, connack
	}

	topic, id := unique(), unique()
	sub, _ := connect(1, id)
	must(sub.Subscribe(ctx, &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: topic + "/+", QoS: 1}},
		Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: new(42)},
	}))
	must(nil, sub.Disconnect(&paho.Disconnect{}))

	pub, _ := connect(0, unique())
	payloads := []string{"1", "2", "3"}
	for _, payload := range payloads {
		must(pub.Publish(ctx, &paho.Publish{
			Topic: topic + "/a", QoS: 1, Payload: []byte(payload),
			Properties: &paho.PublishProperties{ResponseTopic: "reply", User: paho.UserProperties{{Key: "n", Value: payload}}},
		}))
	}

	sub, connack := connect(2, id)
	if !connack.SessionPresent {
		t.Fatal("the session is gone")
	}
	for _, want := range payloads {
		select {
		case got := <-received:
			p := got.Properties
			if string(got.Payload) != want || p.User.Get("n") != want || p.ResponseTopic != "reply" ||
				p.SubscriptionIdentifier == nil || *p.SubscriptionIdentifier != 42 {
				t.Fatalf("got %v, want %q with its properties", got, want)
			}
		case <-ctx.Done():
			t.Fatalf("message %s did not come", want)
		}
	}
	must(sub.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{topic + "/+"}}))
}
