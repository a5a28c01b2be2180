package deploy

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// readUnit returns the last value of each key.
func readUnit(t *testing.T) map[string]string {
	unit := map[string]string{}
	for line := range strings.Lines(read(t, "systemd/braidmq.service")) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok {
			unit[key] = value
		}
	}
	return unit
}

func commandLine(text, variable, value string) []string {
	return strings.Fields(os.Expand(text, func(name string) string { return map[string]string{variable: value}[name] }))
}

var comment = regexp.MustCompile(`(?m)^#.*`)

func TestSystemd(t *testing.T) {
	t.Parallel()
	const credentials = "/run/credentials/braidmq.service"
	unit, config := readUnit(t), comment.ReplaceAllString(read(t, "systemd/braidmq.yaml"), "")
	network, secrets := newNetwork(t), newSecrets(t)
	secrets["acl.txt"] = read(t, "acl/acl.txt")
	var hosts []*machine
	for _, name := range [...]string{"n1.example.com", "n2.example.com", "n3.example.com"} {
		m := network.add(name, name)
		m.program = "/usr/local/bin/braidmq"
		m.mountDirectory("/var/lib/" + unit["StateDirectory"])
		for name, content := range secrets {
			m.mountFile("/etc/braidmq/"+name, content)
		}
		credential, source, _ := strings.Cut(unit["LoadCredential"], ":")
		m.mountFile(credentials+"/"+credential, read(t, m.translate(source)))
		hosts = append(hosts, m)
	}
	for _, m := range hosts {
		m.mountFile("/etc/braidmq/braidmq.yaml", m.translate(config))
		m.start(commandLine(unit["ExecStart"], "CREDENTIALS_DIRECTORY", credentials)...)
	}
	for _, m := range hosts {
		m.await(m.program, "health", "--http", "127.0.0.1:8080")
	}
	expectOneCluster(t, hosts, "--config", "/etc/braidmq/braidmq.yaml")
	m := hosts[0]
	m.expectCredentialsRequired()
	m.expectACL()

	_, err := m.braidmq("passwd", "--batch", "/etc/braidmq/passwords.txt", user, "a new password")
	must(t, err)
	reload := strings.Fields(unit["ExecReload"])
	_, err = m.run(reload...)
	must(t, err)
	m.expectGreeting("a new password")

	m.mountFile("/etc/braidmq/acl.txt", "not a rule")
	if _, err = m.run(reload...); err == nil || !strings.Contains(err.Error(), "acl.txt: line 1") {
		t.Errorf("a reload with a bad ACL: got %v, want a failure that names the line", err)
	}
	m.stop()
}
