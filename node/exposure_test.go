package node

import (
	"bytes"
	"crypto/tls"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	mqtt "github.com/mochi-mqtt/server/v2"
)

// These tests only check configurations: nothing listens, and no file is read.

const (
	loopback, everywhere = "127.0.0.1:1", "0.0.0.0:1"

	passwordsRemedy = `run "braidmq passwd passwords.txt USER" and give --password-file passwords.txt, or give --allow-anonymous`
	tokenRemedy     = `run "braidmq keygen admin.token" and give --admin-token-file admin.token`
	keyRemedy       = `run "braidmq keygen cluster.key", copy that file to every node, and give --cluster-key-file cluster.key`
)

var remedies = map[string]string{
	"mqtt": passwordsRemedy, "mqtts": passwordsRemedy, "ws": passwordsRemedy, "wss": passwordsRemedy,
	"http": tokenRemedy, "https": tokenRemedy, "cluster": keyRemedy,
}

// listeningAt has every listener on loopback but one.
func listeningAt(name, addr string) Config {
	c := Config{MQTTS: loopback, WS: loopback, WSS: loopback, HTTPS: loopback, TLSCertFile: "cert", TLSKeyFile: "key"}.withDefaults()
	*map[string]*string{"mqtt": &c.MQTT, "mqtts": &c.MQTTS, "ws": &c.WS, "wss": &c.WSS, "http": &c.HTTP, "https": &c.HTTPS, "cluster": &c.Cluster}[name] = addr
	return c
}

func expectCheck(t *testing.T, what string, c Config, want ...string) {
	t.Helper()
	err := c.withDefaults().check()
	if (err == nil) != (len(want) == 0) || slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("%s: got error %v, want %q", what, err, want)
	}
}

type oneEventHook struct {
	mqtt.HookBase
	event byte
}

func (h *oneEventHook) Provides(event byte) bool { return event == h.event }

func hookFor(event byte) func(*Config) {
	return func(c *Config) { c.Hooks = []mqtt.HookLoadConfig{{Hook: &oneEventHook{event: event}}} }
}

func TestEachExposedListenerNeedsItsOwnSecret(t *testing.T) {
	const forClients = "mqtt mqtts ws wss"
	for setting, s := range map[string]struct {
		give   func(*Config)
		guards string
	}{
		"nothing":             {func(*Config) {}, ""},
		"an ACL file":         {func(c *Config) { c.ACLFile = "f" }, ""},
		"a hook for topics":   {hookFor(mqtt.OnACLCheck), ""},
		"a hook for clients":  {hookFor(mqtt.OnConnectAuthenticate), forClients},
		"passwords":           {func(c *Config) { c.PasswordFile = "f" }, forClients},
		"JWT keys":            {func(c *Config) { c.JWTKeyFile = "f" }, forClients},
		"a JWT secret":        {func(c *Config) { c.JWTSecretFile = "f" }, forClients},
		"anonymous clients":   {func(c *Config) { c.AllowAnonymous = true }, forClients},
		"client certificates": {func(c *Config) { c.TLSClientCAFile = "f" }, "mqtts wss"},
		"an admin token":      {func(c *Config) { c.AdminTokenFile = "f" }, "http https"},
		"a cluster key":       {func(c *Config) { c.ClusterKeyFile = "f" }, "cluster"},
	} {
		for name, remedy := range remedies {
			ways := map[string]Config{"off loopback": listeningAt(name, everywhere)}
			if proxied := listeningAt(name, loopback); name != "cluster" {
				proxied.ProxyProtocol, proxied.ProxyFrom = []string{name}, []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
				ways["behind a balancer"] = proxied
			}
			for way, c := range ways {
				want := []string{"--" + name + " ", "would be open to other machines", remedy}
				if s.give(&c); slices.Contains(strings.Fields(s.guards), name) {
					want = nil
				}
				expectCheck(t, name+" "+way+" with "+setting, c, want...)
			}
		}
	}
}

func TestOnlyLoopbackNeedsNoSecret(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:1", "127.8.9.10:1", "[::1]:1", "[::ffff:127.0.0.1]:1", "localhost:1"} {
		expectCheck(t, addr, Config{MQTT: addr})
	}
	for _, addr := range []string{":1", "0.0.0.0:0", "[::]:1", "192.0.2.1:1", "[2001:db8::1]:1", "[fe80::1%lo]:1"} {
		expectCheck(t, addr, Config{MQTT: addr}, "--mqtt "+addr+" would be open")
	}
	// It might resolve a moment later, when the node listens. This one is malformed, so no server is asked.
	expectCheck(t, "a name that does not resolve", Config{MQTT: "no..name:1"}, "no..name", "choose another address with --mqtt")
}

func TestWildcardsOfBothFamiliesCanShareAPort(t *testing.T) {
	for addrs, want := range map[string]string{
		"0.0.0.0:1":           "tcp",
		"0.0.0.0:1,[::]:1":    "tcp4 tcp6",
		"[::]:1,127.0.0.1:1":  "tcp6 tcp4",
		"0.0.0.0:1,[::1]:2":   "tcp tcp",
		"[::]:0,0.0.0.0:0":    "tcp tcp",
		"localhost:1,[::1]:1": "tcp tcp",
	} {
		var networks []string
		ports := Config{MQTT: addrs}.listenAddrs()
		for _, p := range ports {
			networks = append(networks, p.network(ports))
		}
		if got := strings.Join(networks, " "); got != want {
			t.Errorf("%s: got %q, want %q", addrs, got, want)
		}
	}
}

func TestAllThatIsMissingIsNamedAtOnce(t *testing.T) {
	expectCheck(t, "everything open", Config{MQTT: everywhere, WS: ":2", HTTP: everywhere, Cluster: everywhere},
		"--mqtt 0.0.0.0:1 and --ws :2 would be open", passwordsRemedy, tokenRemedy, keyRemedy)
}

func TestSettingsThatWouldGuardNothingAreRefused(t *testing.T) {
	own := &tls.Config{Certificates: make([]tls.Certificate, 1)}
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{TLSClientCAFile: "f", TLSCertFile: "f", HTTPS: loopback}, "--tls-client-ca-file needs --mqtts or --wss"},
		{Config{TLSClientCAFile: "f", TLS: own, MQTTS: loopback}, "with --tls-cert and --tls-key"},
		{Config{TLS: own, TLSCertFile: "f"}, "either TLS, or TLSCertFile"},
		{Config{HTTPS: loopback}, "--https needs a certificate"},
		{Config{TLSCRLFile: "f"}, "need --tls-client-ca-file"},
		{Config{RequireCertificate: true}, "need --tls-client-ca-file"},
		{Config{JWTIssuer: "i", PasswordFile: "f"}, "need --jwt-key-file or --jwt-secret-file"},
		{Config{JWTAudience: "a"}, "need --jwt-key-file or --jwt-secret-file"},
		{Config{Hooks: make([]mqtt.HookLoadConfig, 1)}, "has no Hook"},
		{Config{ProxyProtocol: []string{"ws"}}, `--proxy-protocol "ws": want a listener that is on`},
		{Config{ProxyProtocol: []string{"cluster"}, ClusterKeyFile: "f"}, `--proxy-protocol "cluster"`},
		{Config{ProxyFrom: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}, "--proxy-from needs --proxy-protocol"},
		{Config{ProxyProtocol: []string{"mqtt"}, AllowAnonymous: true}, "--proxy-protocol needs --proxy-from"},
		{Config{ProxyProtocol: []string{"mqtt"}, ProxyFrom: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}, "--proxy-from 0.0.0.0/0: want the balancers' own"},
		{Config{TLSLegacyCiphers: true, TLS: own, MQTTS: loopback}, "--tls-legacy-ciphers needs"},
		{Config{MaxPublishRate: -1}, "cannot be negative"},
		{Config{MaxTopicLength: 65536}, "over MQTT's 65535"},
	} {
		expectCheck(t, "a useless setting", c.config, c.want)
	}
}

func TestWhatIsAllowedButRiskyIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{MQTT: everywhere, AllowAnonymous: true}, `every topic" listener=mqtt`},
		{Config{WS: everywhere, PasswordFile: "f"}, `unencrypted" listener=ws`},
		{Config{HTTP: everywhere, AdminTokenFile: "f"}, `unencrypted" listener=http`},
		{Config{ACLFile: "f"}, "nothing checks user names"},
		{Config{TLSCertFile: "f"}, "the certificate is unused"},
		{Config{MQTTS: everywhere, HTTPS: everywhere, Cluster: everywhere, TLSCertFile: "f", PasswordFile: "f", ACLFile: "f"}, ""},
	} {
		var log bytes.Buffer
		c.config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		c.config.withDefaults().warnOfExposure()
		if got := log.String(); !strings.Contains(got, c.want) || strings.Count(got, "\n") != min(len(c.want), 1) {
			t.Errorf("logged %q, want only %q", got, c.want)
		}
	}
}
