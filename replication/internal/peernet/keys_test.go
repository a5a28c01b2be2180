package peernet_test

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/braidmq/braidmq/internal/auth/secret"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/replication/internal/peernet"
)

const ours, theirs ident.Generation = 0x1122334455667788, 0x2233445566778899

// keysIn derives the keys only once, because the derivation is slow on purpose.
func keysIn(file string) func() *peernet.Keys {
	return sync.OnceValue(func() *peernet.Keys {
		secrets, parseErr := secret.Parse(file)
		keys, err := peernet.NewKeys(secrets)
		if err := errors.Join(parseErr, err); err != nil {
			panic(err)
		}
		return keys
	})
}

var (
	noKey      = func() *peernet.Keys { return nil }
	oldKey     = keysIn("the old cluster key\n")
	newKey     = keysIn("the new cluster key\n")
	oldThenNew = keysIn("the old cluster key\nthe new cluster key\n")
	newThenOld = keysIn("the new cluster key\r\nthe old cluster key\r\n")
)

// plaintextIn lists what can be read in the bytes that e has sent.
func plaintextIn(t *testing.T, e *echoNode, sent string) []string {
	generation, err := json.Marshal(e.generation)
	must(t, err)
	return slices.DeleteFunc([]string{string(e.self.ID), e.self.Addr, string(generation), payload},
		func(word string) bool { return !strings.Contains(sent, word) })
}

func TestNodesThatShareAKeyTalkUnseen(t *testing.T) {
	for name, c := range map[string]struct {
		a, b    func() *peernet.Keys
		legible int
	}{
		"no keys, so the relay sees it all": {noKey, noKey, 4},
		"the same key":                      {oldKey, oldKey, 0},
		"rotation, adding the new key":      {oldKey, oldThenNew, 0},
		"rotation, putting it first":        {oldThenNew, newThenOld, 0},
		"rotation, dropping the old key":    {newThenOld, newKey, 0},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newEchoNode(t, "alpha~1234", ours, c.a()), newEchoNode(t, "bravo~1234", ours, c.b())
			for caller, callee := range map[*echoNode]*echoNode{a: b, b: a} {
				for _, purpose := range purposes {
					said, answered, err := caller.call(t, callee, purpose)
					must(t, err)
					if up, down := plaintextIn(t, caller, said), plaintextIn(t, callee, answered); len(up) != c.legible || len(down) != c.legible {
						t.Errorf("%s: the relay can read %q and %q", purpose, up, down)
					}
				}
			}
		})
	}
}

func TestNodeWithoutTheKeyLearnsAndChangesNothing(t *testing.T) {
	for name, c := range map[string]struct{ caller, callee func() *peernet.Keys }{
		"another key":            {newKey, oldKey},
		"the caller has none":    {noKey, oldKey},
		"the callee has none":    {oldKey, noKey},
		"only the callee checks": {newThenOld, oldKey},
		"only the caller checks": {oldKey, newThenOld},
	} {
		t.Run(name, func(t *testing.T) {
			// A call from another cluster must not count either: it can make a lone node exit.
			for _, generation := range []ident.Generation{ours, theirs} {
				caller, callee := newEchoNode(t, "alpha~1234", generation, c.caller()), newEchoNode(t, "bravo~1234", ours, c.callee())
				for _, purpose := range purposes {
					said, answered, err := caller.call(t, callee, purpose)
					if !errors.Is(err, peernet.ErrOtherKey) {
						t.Errorf("%s: got %v, want ErrOtherKey", purpose, err)
					}
					leaked := plaintextIn(t, callee, answered)
					if c.caller() != nil { // one without a key has nothing to hide its greeting with
						leaked = append(leaked, plaintextIn(t, caller, said)...)
					}
					if len(leaked) > 0 {
						t.Errorf("%s: the relay can read %q", purpose, leaked)
					}
				}
				caller.expectUntouched(t)
				callee.expectUntouched(t)
			}
		})
	}
}

// Anyone who connects sees the certificate, so only its private key may count as proof.
func TestCertificateWithoutItsKeyIsRefused(t *testing.T) {
	callee := newEchoNode(t, "bravo~1234", ours, oldKey())
	_, unrelated, err := ed25519.GenerateKey(nil)
	must(t, err)
	var shown []tls.Certificate
	for _, name := range []string{"no certificate", "the callee's certificate"} {
		conn, err := tls.Dial("tcp", callee.self.Addr, &tls.Config{InsecureSkipVerify: true, Certificates: shown})
		must(t, err) // in TLS 1.3 the caller is done before the callee has judged
		_, _ = io.WriteString(conn, "BRAIDMQ\n")
		_ = peernet.WriteJSON(conn, map[string]any{"protocol": 1, "purpose": peernet.Control})
		if n, err := conn.Read(make([]byte, 1)); n > 0 || !strings.Contains(err.Error(), "remote error") {
			t.Errorf("%s: read %d bytes (%v), want an alert", name, n, err)
		}
		shown = []tls.Certificate{{Certificate: [][]byte{conn.ConnectionState().PeerCertificates[0].Raw}, PrivateKey: unrelated}}
		_ = conn.Close()
	}
	callee.expectUntouched(t)
}
