package clustertest_test

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// lineClient is one of Mosquitto's clients that stays connected, and tells of each packet.
type lineClient struct {
	t     *testing.T
	in    io.Writer
	debug *bufio.Scanner
	// stop kills it, so that it sends no DISCONNECT.
	stop func()
}

func startClient(t *testing.T, program string, n *testcluster.Node, ready string, args ...string) *lineClient {
	t.Helper()
	cmd := mosquitto(t, program, n, append(args, "-d")...)
	in, _ := cmd.StdinPipe() // these fail only after Start
	out, _ := cmd.StdoutPipe()
	check(t, cmd.Start())
	c := &lineClient{t: t, in: in, debug: bufio.NewScanner(out), stop: func() { _, _ = cmd.Process.Kill(), cmd.Wait() }}
	t.Cleanup(c.stop)
	c.await(ready)
	return c
}

func startPublisher(t *testing.T, n *testcluster.Node, args ...string) *lineClient {
	t.Helper()
	return startClient(t, "mosquitto_pub", n, "received CONNACK (0)", append(args, "-l")...)
}

const messageMark = "message: "

func startSubscriber(t *testing.T, n *testcluster.Node, format string, args ...string) *lineClient {
	t.Helper()
	return startClient(t, "mosquitto_sub", n, "received SUBACK", append(args, "-q", "2", "-F", messageMark+format)...)
}

// await returns what follows text on the next line that has it.
func (c *lineClient) await(text string) string {
	c.t.Helper()
	for c.debug.Scan() {
		if _, rest, found := strings.Cut(c.debug.Text(), text); found {
			return rest
		}
	}
	c.t.Fatalf("the client never said %q", text)
	return ""
}

func (c *lineClient) publish(payload string) {
	c.t.Helper()
	fmt.Fprintln(c.in, payload)
	c.await("received PUBACK")
}

func (c *lineClient) expect(messages ...string) {
	c.t.Helper()
	for _, want := range messages {
		if got := c.await(messageMark); got != want {
			c.t.Fatalf("mosquitto_sub got %q, want %q", got, want)
		}
	}
}

// publishLines has mosquitto_pub send each payload at QoS 2.
func publishLines(t *testing.T, n *testcluster.Node, payloads []string, args ...string) {
	t.Helper()
	pub := mosquitto(t, "mosquitto_pub", n, append(args, "-q", "2", "-l")...)
	pub.Stdin = strings.NewReader(strings.Join(payloads, "\n") + "\n")
	check(t, pub.Run())
}

func numbers(count int) (payloads []string) {
	for i := range count {
		payloads = append(payloads, strconv.Itoa(i))
	}
	return payloads
}

func TestMosquittosClients(t *testing.T) {
	needMosquitto(t)
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3})
	here, there := c.Nodes[0], c.Nodes[1]

	for _, version := range []string{"31", "311", "5"} {
		t.Run("QoS 2 with -V "+version, func(t *testing.T) {
			topic := "qos2/" + version
			session := []string{"-V", version, "-c", "-i", topic, "-t", topic}
			lines(t, mosquitto(t, "mosquitto_sub", here, append(session, "-q", "2", "-E")...))
			publishLines(t, here, numbers(100), "-V", version, "-t", topic)
			// The backlog follows the SUBACK or comes before it, so this waits for less.
			subscriber := startClient(t, "mosquitto_sub", there, "received CONNACK (0)", append(session, "-q", "2", "-F", messageMark+"%q %p")...)
			for _, payload := range numbers(100) {
				subscriber.expect("2 " + payload)
			}
			publishLines(t, here, []string{"last"}, "-V", version, "-t", topic)
			subscriber.expect("2 last")
		})

		t.Run("will with -V "+version, func(t *testing.T) {
			topic := "will/" + version
			watcher := startSubscriber(t, there, "%q %r %p", "-V", version, "-t", topic)
			will := []string{"-V", version, "-t", "elsewhere", "--will-topic", topic, "--will-qos", "2", "--will-retain", "--will-payload"}
			lines(t, mosquitto(t, "mosquitto_pub", here, append(will, "left in order", "-n")...))
			startPublisher(t, here, append(will, "killed")...).stop()
			watcher.expect("2 0 killed")
			startSubscriber(t, c.Nodes[2], "%q %r %p", "-V", version, "-t", topic).expect("2 1 killed")
		})
	}

	t.Run("properties", func(t *testing.T) {
		properties := func(packet string) (args []string) {
			for _, property := range []string{
				"content-type text/plain", "response-topic reply", "correlation-data 42", "payload-format-indicator 1",
				"user-property b 1", "user-property a 2", "user-property b 3",
			} {
				args = slices.Concat(args, []string{"-D", packet}, strings.Fields(property))
			}
			return args
		}
		subscriber := startSubscriber(t, there, "%p|%C|%R|%D|%F|%P|%S", "-V", "5", "-t", "props", "-D", "subscribe", "subscription-identifier", "7")
		const want = "|text/plain|reply|42|1|b:1 a:2 b:3|7"
		// With an alias it leaves the topic out of its second message.
		publishLines(t, here, numbers(2), append(properties("publish"), "-V", "5", "-t", "props", "-D", "publish", "topic-alias", "1")...)
		subscriber.expect("0"+want, "1"+want)
		startPublisher(t, here, append(properties("will"), "-V", "5", "-t", "elsewhere", "--will-topic", "props", "--will-payload", "will")...).stop()
		subscriber.expect("will" + want)

		lines(t, mosquitto(t, "mosquitto_pub", here, "-V", "5", "-t", "expiry", "-r", "-m", "x", "-D", "publish", "message-expiry-interval", "1000"))
		said := startSubscriber(t, there, "%E", "-V", "5", "-t", "expiry").await(messageMark)
		if left, err := strconv.Atoi(said); err != nil || left < 1 || left > 1000 {
			t.Errorf("a message that lasts 1000 s is said to have %q left", said)
		}
	})

	t.Run("$share", func(t *testing.T) {
		const count = 600
		var members []*lineClient
		for i, version := range []string{"31", "311", "5"} {
			members = append(members, startSubscriber(t, c.Nodes[i], "%p", "-V", version, "-t", "$share/workers/jobs"))
		}
		jobs := make(chan packets.Packet, 2*count)
		for i, member := range members {
			done := make(chan struct{})
			t.Cleanup(func() { member.stop(); <-done })
			go func() {
				defer close(done)
				for member.debug.Scan() {
					if payload, ok := strings.CutPrefix(member.debug.Text(), messageMark); ok {
						jobs <- packets.Packet{TopicName: "jobs", Payload: []byte(payload), Origin: strconv.Itoa(i)}
					}
				}
			}()
		}
		publishLines(t, here, numbers(count), "-t", "jobs")
		awaitLength(t, func() int { return len(jobs) }, count)
		var got []packets.Packet
		busy := map[string]bool{}
		for len(jobs) > 0 {
			job := <-jobs
			got, busy[job.Origin] = append(got, job), true
		}
		expectNumbered(t, "the group", slices.SortedFunc(slices.Values(got), byNumber), map[string]int{"jobs": count})
		if len(busy) != len(members) {
			t.Errorf("only members %v had work", busy)
		}
	})
}
