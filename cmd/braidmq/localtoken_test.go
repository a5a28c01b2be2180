package main

import (
	"path/filepath"
	"testing"

	"github.com/braidmq/braidmq/node"
)

func TestCommandsFindTheTokenThatANodeHasMade(t *testing.T) {
	b := startBroker(t, node.Config{PasswordFile: passwordFile(t, "ann")})
	t.Setenv("BRAIDMQ_HTTP", b.HTTPAddr()+","+holdPort(t))
	for _, args := range [][]string{
		{"status"}, {"health"}, {"session", "list"}, {"origin", "list"}, {"reload"}, {"backup", filepath.Join(t.TempDir(), "backup.tar")},
	} {
		if o := braidmq(t, args...); o.status != 0 {
			t.Errorf("%q: got %+v", args, o)
		}
	}
	braidmq(t, "status", "--admin-token-file", secretFile(t)).expectOneLine(t, "missing or wrong")
}
