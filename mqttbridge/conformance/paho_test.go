package conformance

import (
	"context"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

// The other tests decode with mochi, as the broker does. Paho shares no code with it.
func TestHabit_PahoResumesAndReadsTheProperties(t *testing.T) {
	each(t, only5, func(s *fixture) {
		ctx, cancel := context.WithTimeout(s.Context(), eventually.Timeout)
		defer cancel()
		must := func(_ any, err error) {
			s.Helper()
			s.must(err)
		}
		received := make(chan *paho.Publish, 8)
		connect := func(id string, present bool) *paho.Client {
			socket, err := new(net.Dialer).DialContext(ctx, "tcp", s.place(id))
			s.must(err)
			s.Cleanup(func() { _ = socket.Close() })
			c := paho.NewClient(paho.ClientConfig{Conn: socket, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
				func(r paho.PublishReceived) (bool, error) {
					received <- r.Packet
					return true, nil
				},
			}})
			connack, err := c.Connect(ctx, &paho.Connect{
				ClientID: id, KeepAlive: 60, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))},
			})
			s.must(err)
			s.equal("Session Present", connack.SessionPresent, present)
			return c
		}

		id := unique()
		sub := connect(id, false)
		must(sub.Subscribe(ctx, &paho.Subscribe{
			Subscriptions: []paho.SubscribeOptions{{Topic: s.topic + "/+", QoS: 1}},
			Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: new(42)},
		}))
		s.must(sub.Disconnect(&paho.Disconnect{}))

		pub, payloads := connect(unique(), false), []string{"1", "2", "3"}
		for _, payload := range payloads {
			must(pub.Publish(ctx, &paho.Publish{
				Topic: s.topic + "/a", QoS: 2, Payload: []byte(payload),
				Properties: &paho.PublishProperties{ResponseTopic: "reply", User: paho.UserProperties{{Key: "n", Value: payload}}},
			}))
		}

		sub = connect(id, true)
		for _, want := range payloads {
			select {
			case got := <-received:
				p := got.Properties
				s.equal("the delivery", []any{string(got.Payload), p.User.Get("n"), p.ResponseTopic, p.SubscriptionIdentifier},
					[]any{want, want, "reply", new(42)})
			case <-ctx.Done():
				s.Fatalf("message %s did not come", want)
			}
		}
		must(sub.Unsubscribe(ctx, &paho.Unsubscribe{Topics: []string{s.topic + "/+"}}))
	})
}
