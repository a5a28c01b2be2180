package node_test

import (
	"os"
	"testing"
)

// TestMain keeps the cluster key that nodes make out of the developer's own directory.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "braidmq-user-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	for _, variable := range userVariables {
		if err := os.Setenv(variable, dir); err != nil {
			panic(err)
		}
	}
	m.Run()
}

// userVariables are those that os.UserConfigDir reads.
var userVariables = []string{"XDG_CONFIG_HOME", "HOME"}
