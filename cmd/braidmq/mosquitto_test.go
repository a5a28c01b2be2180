package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

// mosquittoProgram looks in /usr/sbin too, where Debian puts the broker.
func mosquittoProgram(t *testing.T, name string) string {
	t.Helper()
	for _, path := range []string{name, "/usr/sbin/" + name} {
		if found, err := exec.LookPath(path); err == nil {
			return found
		}
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is missing, and this test must run in CI", name)
	}
	t.Skipf("needs %s (Debian: apt-get install mosquitto)", name)
	return ""
}

// startMosquitto returns the broker's address. It cannot be given port 0, so it may lose the
// port that was free a moment ago, and is then tried again.
func startMosquitto(t *testing.T, settings string) string {
	t.Helper()
	program := mosquittoProgram(t, "mosquitto")
	me, err := user.Current() // as root, it would become a user who cannot read the files
	must(t, err)
	for try := 1; ; try++ {
		free, err := net.Listen("tcp", anyPort)
		must(t, err)
		must(t, free.Close())
		config := fmt.Sprintf("user %s\nset_tcp_nodelay true\nlistener %d 127.0.0.1\n%s", me.Username, free.Addr().(*net.TCPAddr).Port, settings)
		cmd, log := exec.CommandContext(t.Context(), program, "-c", writeFile(t, config)), new(syncBuffer)
		cmd.Stderr = log
		must(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // killed by the context
		logged := func(part string) bool { return strings.Contains(log.String(), part) }
		await(t, "Mosquitto", func() bool { return logged(" running") || logged("Error") })
		if logged(" running") {
			return free.Addr().String()
		} else if try == 3 {
			t.Fatal(log)
		}
	}
}

func logIn(t *testing.T, addr, id, user, password string) *mqtttest.Client {
	t.Helper()
	c, pk := mqtttest.Open(t, addr, 5), mqtttest.ConnectPacket(mqtttest.Options{ID: id})
	pk.Connect.UsernameFlag, pk.Connect.Username = user != "", []byte(user)
	pk.Connect.PasswordFlag, pk.Connect.Password = user != "", []byte(password)
	c.Queue(pk)
	c.Connack = c.Expect(packets.Connack)
	return c
}

func TestOnePasswordFileIsEditedByBothToolsAndServesBothBrokers(t *testing.T) {
	t.Parallel()
	const password = "pä$$: word"
	tool, path := mosquittoProgram(t, "mosquitto_passwd"), writeFile(t, "")
	theirs := map[string][]string{"default": nil, "old hash": {"-H", "sha512"}, "Zoë": {"-I", "2000"}}
	braidmq(t, "passwd", "-b", path, "first", password).expect(t, "")
	for user, flags := range theirs {
		if output, err := exec.CommandContext(t.Context(), tool, append(flags, "-b", path, user, password)...).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	braidmqReading(t, password+"\n", "passwd", path, "last one").expect(t, "")
	if text := readFile(t, path); !strings.Contains(text, "old hash:$6$") || !strings.Contains(text, "Zoë:$7$2000$") {
		t.Fatalf("mosquitto_passwd has not done as it was asked:\n%s", text)
	}

	for name, addr := range map[string]string{
		"Mosquitto": startMosquitto(t, "password_file "+path),
		"BraidMQ":   startBroker(t, node.Config{PasswordFile: path}).MQTTAddr(),
	} {
		for _, user := range []string{"first", "default", "old hash", "Zoë", "last one"} {
			for _, given := range []string{password[1:], password} {
				if code := logIn(t, addr, user, user, given).Connack.ReasonCode; (code == 0) != (given == password) {
					t.Errorf("%s answers %#x to %s with %q", name, code, user, given)
				}
			}
		}
	}
}

const sharedACL = `topic read public/#
topic write public/guestbook
pattern read end
pattern readwrite home/%u/#
pattern write cars/%c/+
pattern deny home/+/locked
pattern read dev-%c
pattern write app/+

user root
topic #
topic $app/#

user ann
topic read home/ann/locked
topic deny home/ann/diary
topic read hall b/door 1
topic write +/load

user bob
topic deny public/#
topic read #
topic readwrite $app/+

user a/b
topic read end
`

// rights lists, for each of some clients, the topics that it can write and those that it reads.
func rights(t *testing.T, addr string) map[string][]string {
	topics := []string{
		"public", "public/guestbook", "home/ann", "home/ann/diary", "home/ann/locked", "home/bob/locked", "home/bob/x",
		"home/a/b", "home//x", "cars/c1/speed", "cars/c1/a/b", "cars/c2/speed", "dev-c1", "hall b/door 1", "app/load", "$app/load",
	}
	all := map[string][]string{}
	publish := func(c *mqtttest.Client, key string) {
		for _, name := range topics {
			c.QueueWithID(mqtttest.Message(name, "m"))
		}
		for _, name := range topics {
			if c.Expect(packets.Puback).ReasonCode != packets.ErrNotAuthorized.Code {
				all[key] = append(all[key], name)
			}
		}
	}
	clients := map[string]*mqtttest.Client{}
	for id, user := range map[string]string{"c1": "ann", "c2": "bob", "+": "a/b", "guest": ""} {
		clients[id] = logIn(t, addr, id, user, "unchecked")
		publish(clients[id], id+" writes")
	}
	for _, c := range clients {
		c.Subscribe(packets.Subscription{Filter: "#"}, packets.Subscription{Filter: "$app/#"})
	}
	root := logIn(t, addr, "root", "root", "unchecked")
	publish(root, "root writes")
	root.Publish(mqtttest.Message("end", "m"))
	for id, c := range clients {
		for pk := c.Receive(); pk.TopicName != "end"; pk = c.Receive() {
			all[id+" reads"] = append(all[id+" reads"], pk.TopicName)
		}
	}
	return all
}

func TestOneACLFileGivesTheSameRightsAsInMosquitto(t *testing.T) {
	t.Parallel()
	path := writeFile(t, sharedACL)
	want := rights(t, startMosquitto(t, "allow_anonymous true\nacl_file "+path))
	if diff := cmp.Diff(want, rights(t, startBroker(t, node.Config{ACLFile: path}).MQTTAddr())); diff != "" {
		t.Errorf("(-Mosquitto +BraidMQ)\n%s", diff)
	}
}
