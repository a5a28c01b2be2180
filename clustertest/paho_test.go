package clustertest_test

import (
	"context"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/paho"
	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	pahoTopic = "paho"
	pahoCount = 600
)

// library connects a persistent client that reconnects by itself, to the first of
// servers that answers. With a handler it subscribes. Its publish does not wait.
type library func(t *testing.T, id string, servers []*url.URL, handle func(packets.Packet)) (publish func(payload string))

func (w *resendDetector) pahoV3(t *testing.T, id string, servers []*url.URL, handle func(packets.Packet)) func(string) {
	options := mqtt.NewClientOptions().SetClientID(id).SetCleanSession(false).SetProtocolVersion(4).
		SetAutoReconnect(true).SetMaxReconnectInterval(100 * time.Millisecond).SetStore(mqtt.NewOrderedMemoryStore())
	options.Servers = servers
	if handle == nil {
		options.SetCustomOpenConnectionFn(w.dial)
	}
	client := mqtt.NewClient(options)
	await := func(token mqtt.Token) {
		check(t, errorUnless(token.WaitTimeout(eventually.Timeout), id+" had no answer"))
		check(t, token.Error())
	}
	await(client.Connect())
	t.Cleanup(func() { client.Disconnect(100) })
	if handle != nil {
		await(client.Subscribe(pahoTopic, 2, func(_ mqtt.Client, m mqtt.Message) {
			handle(delivery(m.Payload(), m.MessageID(), m.Duplicate()))
		}))
	}
	return func(payload string) { client.Publish(pahoTopic, 2, false, payload) }
}

func autoPaho(t *testing.T, id string, servers []*url.URL, handle func(packets.Packet)) func(string) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*eventually.Timeout)
	t.Cleanup(cancel)
	client, err := autopaho.NewConnection(ctx, autopaho.ClientConfig{
		ServerUrls: servers, KeepAlive: 60, SessionExpiryInterval: 3600,
		ReconnectBackoff: autopaho.NewConstantBackoff(100 * time.Millisecond),
		ClientConfig: paho.ClientConfig{ClientID: id, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
			func(r paho.PublishReceived) (bool, error) {
				handle(delivery(r.Packet.Payload, r.Packet.PacketID, r.Packet.Duplicate()))
				return true, nil
			},
		}},
	})
	check(t, err)
	t.Cleanup(func() { <-client.Done() })
	check(t, client.AwaitConnection(ctx))
	if handle != nil {
		_, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: pahoTopic, QoS: 2}}})
		check(t, err)
	}
	return func(payload string) {
		message := &paho.Publish{Topic: pahoTopic, QoS: 2, Payload: []byte(payload)}
		check(t, client.PublishViaQueue(ctx, &autopaho.QueuePublish{Publish: message}))
	}
}

func delivery(payload []byte, id uint16, dup bool) packets.Packet {
	pk := exactlyOnce(pahoTopic, string(payload))
	pk.PacketID, pk.FixedHeader.Dup = id, dup
	return pk
}

// pahoThroughAKill has a publisher and a subscriber lose their node, the leader, in
// mid-stream. It returns what the cluster logged and what the subscriber's handler got.
func pahoThroughAKill(t *testing.T, connect library) (inLog []string, handled []packets.Packet) {
	const killAt = pahoCount / 6
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	leader := c.Leader()
	others := c.Running(leader)
	var servers []*url.URL
	for _, n := range append([]*testcluster.Node{leader}, others...) {
		servers = append(servers, &url.URL{Scheme: "tcp", Host: n.MQTT})
	}
	var (
		mu  sync.Mutex
		got []packets.Packet
	)
	awaitPayload := func(payload string) (all []packets.Packet) {
		eventually.Check(t, func() error {
			mu.Lock()
			defer mu.Unlock()
			all = slices.Clip(got)
			return errorUnless(slices.Contains(payloadsOf(all), payload), "the subscriber has not got "+payload)
		})
		return all
	}
	killed, confirmKill := context.WithCancel(t.Context())
	defer confirmKill()
	connect(t, "subscriber", servers, func(pk packets.Packet) {
		mu.Lock()
		got = append(got, pk)
		mu.Unlock()
		if string(pk.Payload) == strconv.Itoa(killAt) { // so that a PUBREC is sure to be lost
			<-killed.Done()
		}
	})

	publish := connect(t, "publisher", servers, nil)
	for i, payload := range numbers(pahoCount - 1) {
		if i == 2*killAt {
			awaitPayload(strconv.Itoa(killAt))
		}
		publish(payload)
	}
	leader.Kill()
	confirmKill()
	awaitPayload(strconv.Itoa(pahoCount - 2))
	publish(strconv.Itoa(pahoCount - 1))
	handled = awaitPayload(strconv.Itoa(pahoCount - 1))
	c.AwaitEqualDigests()
	return logged(t, others[0], pahoTopic), handled
}

func payloadsOf(messages []packets.Packet) (payloads []string) {
	for _, pk := range messages {
		payloads = append(payloads, string(pk.Payload))
	}
	return payloads
}

func TestAutopahoIsExactlyOnceThroughAKill(t *testing.T) {
	t.Parallel()
	inLog, handled := pahoThroughAKill(t, autoPaho)
	if diff := cmp.Diff(numbers(pahoCount), inLog); diff != "" {
		t.Errorf("the log (-want +got):\n%s", diff)
	}
	expectNumbered(t, "the subscriber", handled, map[string]int{pahoTopic: pahoCount})
}

// paho.mqtt.golang 1.5 breaks both halves of MQTT-4.3.3 when it reconnects, with
// any broker. As sender it does not store its PUBREL, and so sends the PUBLISH
// again under an id that it has released. As receiver it hands on a PUBLISH whose
// id it has not seen released. Each repeat must be traced to one of those.
func TestPahoMQTTGolangLosesNothingThroughAKillAndRepeatsOnlyByItsOwnFault(t *testing.T) {
	t.Parallel()
	tap := newResendDetector()
	inLog, handled := pahoThroughAKill(t, tap.pahoV3)

	var firsts []string
	times := map[string]int{}
	for _, payload := range inLog {
		if times[payload]++; times[payload] == 1 {
			firsts = append(firsts, payload)
		} else if times[payload] > 1+tap.sentAfterRelease(payload) {
			t.Errorf("%s is logged %d times, and was sent %d times after its PUBREL", payload, times[payload], tap.sentAfterRelease(payload))
		}
	}
	if diff := cmp.Diff(numbers(pahoCount), firsts); diff != "" {
		t.Errorf("the log without repeats (-want +got):\n%s", diff)
	}

	var fresh []string
	ids := map[uint16]string{}
	for _, pk := range handled {
		if payload := string(pk.Payload); !pk.FixedHeader.Dup || ids[pk.PacketID] != payload {
			ids[pk.PacketID], fresh = payload, append(fresh, payload)
		}
	}
	if diff := cmp.Diff(inLog, fresh); diff != "" {
		t.Errorf("the deliveries, without those that had DUP and their earlier id (-logged +got):\n%s", diff)
	}
	t.Logf("the library repeated %d messages as sender and %d as receiver", len(inLog)-len(firsts), len(handled)-len(fresh))
}
