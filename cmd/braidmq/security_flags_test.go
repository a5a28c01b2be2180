package main

import (
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"

	"github.com/braidmq/braidmq/node"
)

func TestSecurityAndLimitsByFlagVariableAndFile(t *testing.T) {
	want := node.Config{
		HTTPS: "h:1", PasswordFile: "p", ACLFile: "a", AllowAnonymous: true, TLSClientCAFile: "ca", TLSCRLFile: "crl", RequireCertificate: true,
		JWTKeyFile: "jk", JWTSecretFile: "js", JWTIssuer: "https://idp", JWTAudience: "mqtt", ClusterKeyFile: "ck", AdminTokenFile: "at",
		ProxyProtocol: []string{"mqtt", "ws"}, ProxyFrom: []netip.Prefix{netip.MustParsePrefix("10.0.0.5/32"), netip.MustParsePrefix("fd00::/8")},
		MaxConnections: 10, MaxSessions: 2, MaxSubscriptions: 3, MaxReplays: 4, MaxTopicLength: 5, MaxTopicLevels: 6, MaxPublishRate: 7,
	}
	settings := strings.Fields(`https=h:1 password-file=p acl-file=a allow-anonymous=true tls-client-ca-file=ca tls-crl-file=crl
		require-certificate=true jwt-key-file=jk jwt-secret-file=js jwt-issuer=https://idp jwt-audience=mqtt cluster-key-file=ck
		admin-token-file=at proxy-protocol=mqtt,ws proxy-from=10.0.0.5,fd00::/8 max-connections=010 max-sessions=2
		max-subscriptions=3 max-replays=4 max-topic-length=5 max-topic-levels=6 max-publish-rate=7`)
	expect := func(source string, args ...string) {
		if diff := cmp.Diff(want, parse(t, args...), cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
			t.Errorf("%s: %s", source, diff)
		}
	}
	expect("flags", strings.Fields("--"+strings.Join(settings, " --"))...)
	asYAML := strings.NewReplacer("=10.0.0.5,", ":\r\n- 10.0.0.5\r\n- ", "=mqtt,ws", ": [mqtt, ws]", "=", ": ")
	expect("file", "--config", configFile(t, asYAML.Replace(strings.Join(settings, "\r\n"))))
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv("BRAIDMQ_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_")), value)
	}
	expect("variables")
}

func TestSwitchSpellings(t *testing.T) {
	for text, want := range map[string]bool{"true": true, "True": true, "yes": true, "ON": true, "1": true, "false": false, "No": false, "off": false, "0": false} {
		got := parse(t, "--config", configFile(t, fmt.Sprintf("allow-anonymous: %s\nrequire-certificate: %[1]s", text)))
		if got.AllowAnonymous != want || got.RequireCertificate != want {
			t.Errorf("%s: got %t and %t", text, got.AllowAnonymous, got.RequireCertificate)
		}
	}
	if !parse(t, "--allow-anonymous").AllowAnonymous {
		t.Error("the bare flag is not true")
	}
}

func TestBadSecuritySettingsAreRefused(t *testing.T) {
	bad := writeFile(t, "\nhunter2\n")
	cases := map[string]string{
		"--allow-anonymous=maybe":   "want true or false",
		"--proxy-from=lb.example":   "want IP addresses or networks",
		"--max-connections=0":       "want a whole number from 1",
		"--max-publish-rate=-1":     "want a whole number",
		"--password-file=" + bad:    bad + ": line 2: want user:hash",
		"--acl-file=" + bad:         bad + ": line 2: a line must start with",
		"--admin-token-file=" + bad: bad + ": line 2: a secret needs",
		"--cluster-key-file=" + bad: bad + ": line 2: a secret needs",
	}
	// An unset shell variable must not turn off a security setting.
	for _, name := range strings.Fields(`password-file acl-file tls-client-ca-file tls-crl-file jwt-key-file jwt-secret-file
		jwt-issuer jwt-audience cluster-key-file admin-token-file proxy-from`) {
		cases["--"+name+"="] = `invalid argument ""`
	}
	for flag, want := range cases {
		name, _, _ := strings.Cut(flag, "=")
		o := braidmq(t, serveArgs(t.TempDir(), flag)...)
		if o.expectOneLine(t, name, want); strings.Contains(o.stderr, "hunter2") {
			t.Errorf("%s quotes the file: %s", name, o.stderr)
		}
	}
}

func TestHelpShowsNoSecretFromTheEnvironment(t *testing.T) {
	t.Setenv("BRAIDMQ_PASSWORD", "hunter2")
	t.Setenv("BRAIDMQ_ADMIN_TOKEN_FILE", writeFile(t, "hunter2 hunter2 hunter2"))
	for _, command := range []string{"pub", "sub", "status", "serve", "passwd"} {
		if o := braidmq(t, command, "--help"); o.status != 0 || strings.Contains(o.stdout+o.stderr, "hunter2") {
			t.Errorf("%s: got %+v", command, o)
		}
	}
}

// A compose file or a template turns a variable that is not set into an empty value.
func TestEmptySecuritySettingIsRefusedAsAVariableOrAKey(t *testing.T) {
	for _, name := range strings.Fields("acl-file tls-crl-file jwt-issuer jwt-audience proxy-from") {
		t.Run(name, func(t *testing.T) {
			expectRefusal := func(want string, args ...string) {
				t.Helper()
				flags := pflag.NewFlagSet("serve", pflag.ContinueOnError)
				defineFlags(flags, new(node.Config), new(slog.Level))
				must(t, flags.Parse(args))
				if err := fillFlags(flags); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want an error that names %s", err, want)
				}
			}
			expectRefusal("line 1", "--config", configFile(t, name+":\n"))
			variable := "BRAIDMQ_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
			t.Setenv(variable, " ")
			expectRefusal(variable)
			parse(t, "--"+name, "10.0.0.5") // the flag still beats it
		})
	}
}
