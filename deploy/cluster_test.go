package deploy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/passwd"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
)

const (
	user, password = "truck7", "a password"
	// greeting is a topic that the ACL gives to user.
	greeting = "fleet/truck7/greeting"
)

// newSecrets are the files that docs/deploy.md has the operator make, by name.
func newSecrets(t *testing.T) map[string]string {
	hash, err := passwd.NewHash(passwd.PBKDF2, password)
	must(t, err)
	var users string
	for _, name := range []string{user, "truck8", "backend"} {
		users = passwd.Set(users, name, hash)
	}
	return map[string]string{"passwords.txt": users, "admin.token": secret.New(), "cluster.key": secret.New()}
}

// braidmq is a command that an operator types on the machine.
func (m *machine) braidmq(args ...string) (string, error) {
	return m.run(append([]string{m.program}, args...)...)
}

func (m *machine) await(argv ...string) {
	m.t.Helper()
	eventually.Check(m.t, func() error {
		_, err := m.run(argv...)
		return err
	})
}

func (m *machine) stop() {
	m.t.Helper()
	must(m.t, m.serving.Process.Signal(syscall.SIGTERM))
	must(m.t, m.serving.Wait())
}

// expectOneCluster checks that the machines are three voters, and carry a message from the first to the last.
func expectOneCluster(t *testing.T, machines []*machine, statusFlags ...string) {
	t.Helper()
	first, last := machines[0], machines[len(machines)-1]
	eventually.Check(t, func() error {
		var status api.Status
		text, err := first.braidmq(append([]string{"status", "--json"}, statusFlags...)...)
		if err != nil {
			return err
		}
		must(t, json.Unmarshal([]byte(text), &status))
		voters := 0
		for _, member := range status.Members {
			if member.Voter && member.Alive {
				voters++
			}
		}
		if voters != 3 {
			return fmt.Errorf("want three voters, have %+v", status.Members)
		}
		return nil
	})
	_, err := first.braidmq("pub", greeting, "hello", "--retain", "--mqtt", "127.0.0.1:1883", "-u", user, "-P", password)
	must(t, err)
	last.expectGreeting(password)
}

func (m *machine) expectGreeting(password string) {
	m.t.Helper()
	eventually.Check(m.t, func() error {
		got, err := m.braidmq("sub", greeting, "--count", "1", "--mqtt", "127.0.0.1:1883", "-u", user, "-P", password)
		if err == nil && got != "hello\n" {
			m.t.Fatalf("%s has the greeting %q", m.hostname, got)
		}
		return err
	})
}

// expectCredentialsRequired checks for the password, admin token and cluster key that a node requires when it listens
// beyond loopback.
func (m *machine) expectCredentialsRequired() {
	m.t.Helper()
	if _, err := m.braidmq("pub", greeting, "anonymous", "--mqtt", "127.0.0.1:1883"); err == nil {
		m.t.Error("a client needs no password")
	}
	if _, err := api.Get[api.Status](m.t.Context(), "http://"+m.address("8080")+"/v1/status"); !errors.Is(err, api.ErrUnauthorized) {
		m.t.Errorf("the API without a token: %v", err)
	}
	settings := strings.Join(slices.Concat(m.serving.Args, m.serving.Env), " ")
	if !strings.Contains(settings, "--cluster-key-file") && !strings.Contains(settings, "BRAIDMQ_CLUSTER_KEY_FILE=") {
		m.t.Errorf("no cluster key is in %s", settings)
	}
}

// expectACL needs the greeting that expectOneCluster has published.
func (m *machine) expectACL() {
	m.t.Helper()
	as := func(name string, args ...string) (string, error) {
		return m.braidmq(append(args, "--mqtt", "127.0.0.1:1883", "-u", name, "-P", password)...)
	}
	if _, err := as("truck8", "pub", greeting, "forged"); err == nil {
		m.t.Error("one device can write to another's topic")
	}
	if _, err := as(user, "sub", greeting, "--from", "earliest", "--count", "1"); err == nil || !strings.Contains(err.Error(), "$replay/") {
		m.t.Errorf("a device's replay: got %v, want a refusal with the rule to add", err)
	}
	if got, err := as("backend", "sub", "fleet/#", "--from", "earliest", "--count", "1"); got != "hello\n" {
		m.t.Errorf("the backend's replay: got %q, %v", got, err)
	}
}

func (m *machine) probe(port, path string) error {
	_, err := api.Get[json.RawMessage](m.t.Context(), "http://"+m.address(port)+path)
	return err
}

func (m *machine) awaitProbe(port, path string) {
	m.t.Helper()
	eventually.Check(m.t, func() error { return m.probe(port, path) })
}

func (m *machine) expectListener(port string) {
	m.t.Helper()
	conn, err := net.Dial("tcp", m.address(port))
	if err != nil {
		m.t.Fatalf("%s does not listen on port %s: %v", m.hostname, port, err)
	}
	must(m.t, conn.Close())
}
