package clustertest_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
	"golang.org/x/sync/errgroup"

	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/platform/wake"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

const (
	// largeTime is how long the publishers begin new messages, and largeTimeout bounds a whole run.
	largeTime    = 5 * time.Second
	largeTimeout = 2 * time.Minute
	largeWindow  = 20
	// largestPayload leaves room for a packet's header within the default --max-packet-size.
	largestPayload = 16*limits.MiB - 100
)

// largeLoad is clients that each publish large messages to a topic of their own.
type largeLoad struct {
	clients, size int
	// method and route are set for HTTP.
	method, route string
	retain        bool
	// subscribed gives each topic a subscriber. One with a pause waits so long after each MiB.
	subscribed bool
	pause      time.Duration
	// spread puts the publishers on all nodes, and not only on the first.
	spread bool
	flags  []string
}

func BenchmarkOverloadLarge(b *testing.B) {
	for _, c := range []struct {
		name string
		largeLoad
	}{
		{"usual", largeLoad{clients: 1}},
		{"ten-times", largeLoad{clients: 10}},
		{"hundred-times", largeLoad{clients: 100}},
		{"all-nodes", largeLoad{clients: 12, spread: true, subscribed: true}},
		{"slow-subscribers", largeLoad{clients: 40, subscribed: true, pause: 400 * time.Millisecond}},
		{"retained", largeLoad{clients: 10, retain: true, flags: []string{"--retention-age", "2s"}}},
		{"largest-allowed", largeLoad{clients: 1, size: 255 * limits.MiB, flags: []string{"--max-packet-size", "256MiB"}}},
		{"one-mib", largeLoad{clients: 100, size: limits.MiB, subscribed: true}},
		{"ack-local", largeLoad{clients: 10, subscribed: true, flags: []string{"--ack", "local"}}},
		{"http-publish", largeLoad{clients: 100, method: http.MethodPost, route: "/v1/publish"}},
		{"http-record", largeLoad{clients: 10, method: http.MethodPut, route: "/v1/record", subscribed: true}},
	} {
		b.Run(c.name, c.run)
	}
}

func (l largeLoad) run(b *testing.B) {
	c := testcluster.Start(b, testcluster.Options{Nodes: 3, Flags: l.flags})
	payload := make([]byte, cmp.Or(l.size, largestPayload))
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	var (
		jobs             []func() error
		began            time.Time
		taken, refused   atomic.Int64
		publishersFinish atomic.Int64
	)
	for i := range l.clients {
		topic, n := "large/"+strconv.Itoa(i), c.Nodes[0]
		if l.spread {
			n = c.Nodes[i%len(c.Nodes)]
		}
		p := &largePublisher{largeLoad: l, topic: topic, payload: payload, began: &began, refused: &refused}
		p.socket, p.in = dialLarge(b, n, topic, "")
		jobs = append(jobs, func() (err error) {
			if l.method != "" {
				err = p.overHTTP(b, n.URL(l.route+"?topic="+topic))
			} else {
				err = p.overMQTT()
			}
			taken.Add(int64(p.taken))
			publishersFinish.Store(int64(time.Since(began)))
			// The last message is small, and tells the subscriber how many there were.
			return cmp.Or(err, p.write(binary.BigEndian.AppendUint64(nil, p.taken), nil))
		})
		if l.subscribed {
			socket, in := dialLarge(b, c.Nodes[1], topic+"/subscriber", topic)
			jobs = append(jobs, func() error { return l.receive(b, socket, in, topic, payload) })
		}
	}
	withBystanders(b, c, func() error {
		var load errgroup.Group
		began = time.Now()
		for _, job := range jobs {
			load.Go(job)
		}
		return load.Wait()
	})
	b.ReportMetric(float64(taken.Load())/time.Duration(publishersFinish.Load()).Seconds(), "messages/s")
	b.ReportMetric(float64(refused.Load()), "requests-refused")
	c.AwaitSettled()
}

// dialLarge connects at MQTT 3.1.1, and leaves the socket to its caller, who need not copy payloads.
func dialLarge(b *testing.B, n *testcluster.Node, id, filter string) (net.Conn, *bufio.Reader) {
	const v311 = 4
	socket := mqtttest.Dial(b, "mqtt", n.MQTT, nil)
	client := mqtttest.NewClient(b, socket, v311)
	client.Queue(mqtttest.ConnectPacket(mqtttest.Options{ID: id, Version: v311}))
	if client.Expect(packets.Connack); filter != "" {
		client.Subscribe(mqtttest.Filter(filter))
	}
	check(b, socket.SetDeadline(time.Now().Add(largeTimeout)))
	return socket, bufio.NewReader(socket)
}

// largePublisher numbers its messages in their first eight bytes.
type largePublisher struct {
	largeLoad
	topic   string
	payload []byte
	socket  net.Conn
	in      *bufio.Reader
	began   *time.Time
	refused *atomic.Int64
	// taken counts the messages that were acknowledged.
	taken uint64
}

const numberBytes = 8

func (p *largePublisher) overMQTT() error {
	for sent := uint64(0); ; {
		if time.Since(*p.began) < largeTime && sent-p.taken < largeWindow {
			if err := p.write(binary.BigEndian.AppendUint64(nil, sent), p.payload[numberBytes:]); err != nil {
				return err
			}
			sent++
			continue
		} else if sent == p.taken {
			return nil
		}
		var ack [4]byte
		if _, err := io.ReadFull(p.in, ack[:]); err != nil || ack[0] != packets.Puback<<4 {
			return cmp.Or(err, fmt.Errorf("%s got % x for a PUBACK", p.topic, ack))
		}
		p.taken++
	}
}

// write sends a PUBLISH at QoS 1 whose payload is number and rest.
func (p *largePublisher) write(number, rest []byte) error {
	first := packets.Publish<<4 | 1<<1
	if p.retain {
		first |= 1
	}
	head := append(binary.BigEndian.AppendUint16(nil, uint16(len(p.topic))), p.topic...)
	head = append(binary.BigEndian.AppendUint16(head, 1+binary.BigEndian.Uint16(number[6:])%60000), number...)
	packet := net.Buffers{binary.AppendUvarint([]byte{first}, uint64(len(head)+len(rest))), head, rest}
	_, err := packet.WriteTo(p.socket)
	return err
}

// overHTTP sends one request at a time, and tries again a second after a refusal.
func (p *largePublisher) overHTTP(b *testing.B, url string) error {
	for time.Since(*p.began) < largeTime {
		body := io.MultiReader(bytes.NewReader(binary.BigEndian.AppendUint64(nil, p.taken)), bytes.NewReader(p.payload[numberBytes:]))
		request, err := http.NewRequestWithContext(b.Context(), p.method, url, body)
		if err != nil {
			return err
		}
		request.ContentLength = int64(len(p.payload))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		answer, err := io.ReadAll(response.Body)
		switch err = cmp.Or(err, response.Body.Close()); {
		case err != nil:
			return err
		case response.StatusCode == http.StatusOK:
			p.taken++
		case response.StatusCode == http.StatusServiceUnavailable:
			p.refused.Add(1)
			wake.Sleep(b.Context(), time.Second)
		default:
			return fmt.Errorf("%s: %s", response.Status, answer)
		}
	}
	return nil
}

// receive checks that every message comes once, whole and in order.
func (l largeLoad) receive(b *testing.B, socket net.Conn, in *bufio.Reader, topic string, payload []byte) error {
	head, part := make([]byte, 2+len(topic)+2+numberBytes), make([]byte, limits.MiB)
	for want := uint64(0); ; want++ {
		_, err := in.Discard(1)
		size, sizeErr := binary.ReadUvarint(in)
		if _, headErr := io.ReadFull(in, head); cmp.Or(err, sizeErr, headErr) != nil {
			return fmt.Errorf("message %d of %s: %w", want, topic, cmp.Or(err, sizeErr, headErr))
		}
		id, number := head[len(head)-numberBytes-2:][:2], binary.BigEndian.Uint64(head[len(head)-numberBytes:])
		if number != want {
			return fmt.Errorf("got message %d of %s, want %d", number, topic, want)
		} else if int(size) == len(head) {
			return nil
		}
		for rest := payload[numberBytes:]; len(rest) > 0; wake.Sleep(b.Context(), l.pause) {
			n, err := io.ReadFull(in, part[:min(len(part), len(rest))])
			if err != nil || !bytes.Equal(part[:n], rest[:n]) {
				return cmp.Or(err, fmt.Errorf("message %d of %s differs from what was sent", want, topic))
			}
			rest = rest[n:]
		}
		if _, err := socket.Write(append([]byte{packets.Puback << 4, 2}, id...)); err != nil {
			return err
		}
	}
}
