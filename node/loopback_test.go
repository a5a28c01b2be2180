package node_test

import (
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/testkit/mqtttest"
	"github.com/braidmq/braidmq/node"
)

func withPasswords(t *testing.T, name string) node.Config {
	config := newConfig(t, name)
	config.PasswordFile = mqtttest.TempFile(t, mqtttest.PasswordLine(t, "ann", "right"))
	return config
}

// refusingHook checks clients, and admits none.
type refusingHook struct{ mqtt.HookBase }

func (*refusingHook) Provides(event byte) bool { return event == mqtt.OnConnectAuthenticate }

// becomeUser has the nodes that start from now on run as a user with this home, and returns the path of that user's key.
func becomeUser(t *testing.T, home string) string {
	for _, variable := range []string{"XDG_CONFIG_HOME", "HOME"} { // os.UserConfigDir reads these.
		t.Setenv(variable, home)
	}
	dir, _ := os.UserConfigDir() // It fails for a user without a home.
	return filepath.Join(dir, "braidmq", "cluster.key")
}

func expectPrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	if must(t, err); info.Mode() != 0o600 {
		t.Errorf("%s has the mode %s", path, info.Mode())
	}
}

// expectNotJoined starts a node that must be refused for its key.
func expectNotJoined(t *testing.T, config node.Config, guarded *node.Node) {
	t.Helper()
	var log logCapture
	log.attachTo(t, &config)
	config.Join = []string{guarded.ClusterAddr()}
	outsider := launch(t, config)
	log.await(t, "give every node the same --cluster-key-file")
	if status := statusAs(t, outsider, outsider.AdminToken()); status.Generation != "" {
		t.Errorf("the outsider knows %+v", status)
	}
	must(t, outsider.Close())
}

func TestEachWayToCheckClientsClosesTheOtherPortsOnLoopback(t *testing.T) {
	t.Parallel()
	for name, check := range map[string]func(*testing.T, *node.Config){
		"passwords": func(t *testing.T, c *node.Config) { *c = withPasswords(t, "a") },
		"passwords, or none": func(t *testing.T, c *node.Config) {
			*c = withPasswords(t, "a")
			c.AllowAnonymous = true
		},
		"JWTs":   func(t *testing.T, c *node.Config) { c.JWTSecretFile = newFile(t, secret.New()) },
		"a hook": func(_ *testing.T, c *node.Config) { c.Hooks = []mqtt.HookLoadConfig{{Hook: new(refusingHook)}} },
		"certificates": func(t *testing.T, c *node.Config) {
			giveCertificate(t, c)
			c.MQTTS, c.TLSClientCAFile = anyPort, c.TLSCertFile
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := newConfig(t, "a")
			check(t, &config)
			n := start(t, config)
			expectRejected(t, n, http.MethodPut, "/v1/record?topic=t", http.StatusUnauthorized, localtoken.FileName)
			send(t, n, http.MethodPut, "/v1/record?topic=t", "value", bearer(n.AdminToken())...).ok(t)
			expectNotJoined(t, newConfig(t, "outsider"), n)
		})
	}
}

func TestLocalTokenGuardsEveryRouteForOneRun(t *testing.T) {
	t.Parallel()
	var log logCapture
	config := withPasswords(t, "a")
	log.attachTo(t, &config)
	n, path := start(t, config), filepath.Join(config.DataDir, localtoken.FileName)
	first := n.AdminToken()
	expectPrivate(t, path)
	content, err := os.ReadFile(path)
	if must(t, err); string(content) != first+"\n" {
		t.Errorf("the file holds %q, want the token", content)
	}

	must(t, n.Reload())
	eachOperation(t, func(t *testing.T, method, route string, isProbe bool) {
		if isProbe {
			send(t, n, method, route, "").ok(t)
			return
		}
		expectRejected(t, n, method, route, http.StatusUnauthorized, "admin token")
		expectRejected(t, n, method, route, http.StatusUnauthorized, "admin token", bearer(firstToken)...)
	})
	if backup := send(t, n, http.MethodGet, "/v1/backup", "", bearer(first)...).ok(t).body; strings.Contains(backup+log.String(), first) {
		t.Error("the token is in the backup or in the log")
	}
	must(t, n.Close())
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file outlasts the node (%v)", err)
	}

	// A node that is killed leaves its file behind.
	must(t, os.WriteFile(path, content, 0o644))
	n = start(t, config)
	expectPrivate(t, path)
	expectRejected(t, n, http.MethodGet, "/v1/status", http.StatusUnauthorized, "admin token", bearer(first)...)
}

func TestNodeWithoutAuthenticationMakesNoSecret(t *testing.T) {
	key := becomeUser(t, t.TempDir())
	config := newConfig(t, "a")
	n := start(t, config)
	request(t, n, http.MethodGet, "/v1/status").ok(t)
	for _, path := range []string{key, filepath.Join(config.DataDir, localtoken.FileName)} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is there (%v)", path, err)
		}
	}
}

func TestOnlyTheSameUsersNodesJoinWithoutAKeyFile(t *testing.T) {
	key := becomeUser(t, t.TempDir())
	// These start at once, so both try to make the key.
	var (
		nodes    [2]*node.Node
		errs     [2]error
		starting sync.WaitGroup
	)
	for i := range nodes {
		config := withPasswords(t, "a")
		starting.Go(func() { nodes[i], errs[i] = node.Start(t.Context(), config) })
	}
	starting.Wait()
	must(t, errors.Join(errs[:]...))
	t.Cleanup(func() { must(t, errors.Join(nodes[0].Close(), nodes[1].Close())) })
	expectPrivate(t, key)

	own := withPasswords(t, "own")
	own.Join = []string{nodes[0].ClusterAddr()}
	must(t, start(t, own).Close())

	becomeUser(t, t.TempDir())
	expectNotJoined(t, withPasswords(t, "outsider"), nodes[1])
	invited := withPasswords(t, "invited")
	invited.Join, invited.ClusterKeyFile = []string{nodes[1].ClusterAddr()}, key
	must(t, start(t, invited).Close())
}

func TestWithoutAUsableUserKeyANodeStaysAlone(t *testing.T) {
	joining := withPasswords(t, "b")
	joining.Join = []string{holdPort(t).Addr().String()}

	key := becomeUser(t, t.TempDir())
	must(t, os.MkdirAll(filepath.Dir(key), 0o700))
	rewrite(t, key, secret.New())
	must(t, os.Chmod(key, 0o644))
	expectRefusal(t, joining, "other users have access to "+key)

	becomeUser(t, "")
	expectRefusal(t, joining, "give --cluster-key-file")
	expectNotJoined(t, newConfig(t, "outsider"), start(t, withPasswords(t, "a")))
}
