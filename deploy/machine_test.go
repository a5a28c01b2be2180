package deploy

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/testcluster"
)

// network stands in for the machines' addresses and for DNS. Each port of each machine is a
// loopback port of its own, so a file that names the wrong one reaches nobody.
type network struct {
	t *testing.T
	// hosts are the machines that each name or IP address leads to.
	hosts map[string][]*machine
}

func newNetwork(t *testing.T) *network { return &network{t: t, hosts: map[string][]*machine{}} }

// machine is a container or a host, with the program installed and nothing else.
type machine struct {
	*network
	hostname string
	// root holds what is mounted. No other path exists.
	root    string
	mounted []string
	ports   map[string]string

	program string
	env     []string
	serving *exec.Cmd
}

func (n *network) add(hostname string, aliases ...string) *machine {
	m := &machine{network: n, hostname: hostname, root: n.t.TempDir(), ports: map[string]string{}}
	for _, name := range aliases {
		n.hosts[name] = append(n.hosts[name], m)
	}
	return m
}

func (m *machine) mountDirectory(path string) {
	must(m.t, os.MkdirAll(m.root+path, 0o700))
	m.mounted = append(m.mounted, path)
}

func (m *machine) mountFile(path, content string) {
	must(m.t, os.MkdirAll(filepath.Dir(m.root+path), 0o700))
	must(m.t, os.WriteFile(m.root+path, []byte(content), 0o600))
	m.mounted = append(m.mounted, path)
}

func (m *machine) address(port string) string {
	if m.ports[port] == "" {
		m.ports[port] = testcluster.ReserveAddr(m.t)
	}
	return m.ports[port]
}

// addressOrPath passes over a slash that follows a letter, as in a topic.
var addressOrPath = regexp.MustCompile(`[\w.-]+:\d+|\B/[\w./-]+`)

// translate maps the addresses and paths in a setting to this machine's, and changes nothing else.
func (m *machine) translate(setting string) string {
	return addressOrPath.ReplaceAllStringFunc(setting, func(found string) string {
		host, port, err := net.SplitHostPort(found)
		switch {
		case err != nil:
			if !slices.ContainsFunc(m.mounted, func(path string) bool { return strings.HasPrefix(found+"/", path+"/") }) {
				m.t.Fatalf("%s: nothing is mounted at %s", m.hostname, found)
			}
			return m.root + found
		case host == "0.0.0.0" || host == "127.0.0.1":
			return m.address(port)
		case m.hosts[host] == nil:
			m.t.Fatalf("%s: %s leads nowhere", m.hostname, host)
		}
		var addresses []string
		for _, peer := range m.hosts[host] {
			addresses = append(addresses, peer.address(port))
		}
		return strings.Join(addresses, ",")
	})
}

func (m *machine) command(argv ...string) *exec.Cmd {
	if argv[0] != m.program {
		m.t.Fatalf("%s has no program %s", m.hostname, argv[0])
	}
	cmd := exec.CommandContext(m.t.Context(), binary)
	for _, arg := range argv[1:] {
		cmd.Args = append(cmd.Args, m.translate(arg))
	}
	// A process cannot be given a host name, which is what a node is called by default.
	cmd.Env, cmd.Dir = []string{"BRAIDMQ_NODE_ID=" + m.hostname}, m.root
	for _, variable := range m.env {
		if !strings.HasPrefix(variable, "PATH=") {
			cmd.Env = append(cmd.Env, m.translate(variable))
		}
	}
	return cmd
}

// run returns the standard output of a command that ends by itself.
func (m *machine) run(argv ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := m.command(argv...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %q: %w: %s", m.hostname, argv, err, &stderr)
	}
	return string(stdout), nil
}

func (m *machine) start(argv ...string) {
	cmd := m.command(argv...)
	cmd.Stderr = m.t.Output()
	must(m.t, cmd.Start())
	m.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	m.serving = cmd
}
