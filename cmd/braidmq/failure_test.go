package main

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func TestWrongHTTPAddressSaysWhatToGive(t *testing.T) {
	t.Parallel()
	b := startBroker(t, node.Config{HTTPS: anyPort, TLS: mqtttest.NewCertificate(t).Server})
	stopped := start(t, "a", t.TempDir())
	must(t, stopped.Close())
	for addr, want := range map[string]string{
		stopped.HTTPAddr():         "Start one with braidmq serve",
		b.MQTTAddr():               "not its MQTT or cluster port",
		b.ClusterAddr():            "not its MQTT or cluster port",
		b.HTTPSAddr():              "put https:// before it",
		"https://" + b.HTTPAddr():  "has no TLS",
		"https://" + b.HTTPSAddr(): "--tls-ca-file",
	} {
		for _, command := range []string{"health", "status", "session list", "backup -"} {
			braidmq(t, append(strings.Fields(command), "--http", addr)...).expectOneLine(t, addr, want)
		}
	}
	missing := filepath.Join(t.TempDir(), "missing")
	b.runAPICommand(t, "backup", filepath.Join(missing, "monday.tar")).expectOneLine(t, "cannot write in the directory "+missing+":")
}

func TestSilentNodeIsGivenUp(t *testing.T) {
	t.Parallel()
	o := apiClient{addr: holdPort(t), timeout: 1}
	must(t, o.prepare())
	if err := checkReady(context.Background(), &o); err == nil || !strings.Contains(err.Error(), "did not answer in time") {
		t.Errorf("got %v", err)
	}
}

// The errors are constructed, since tests often run as root, for whom file modes cause no errors.
func TestErrorLine(t *testing.T) {
	t.Parallel()
	for want, err := range map[string]error{
		fmt.Sprintf("mkdir d: permission denied: give user %d access to it, or choose another path", os.Geteuid()): &fs.PathError{Op: "mkdir", Path: "d", Err: syscall.EACCES},

		"mkdir d: read-only file system: choose a path that can be written, such as a volume": &fs.PathError{Op: "mkdir", Path: "d", Err: syscall.EROFS},

		"listen: permission denied":             &net.OpError{Op: "listen", Err: syscall.EACCES},
		`"open \x1b[2J b: file does not exist"`: &fs.PathError{Op: "open", Path: "\x1b[2J\nb", Err: fs.ErrNotExist},
	} {
		if got := errorLine(err); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
