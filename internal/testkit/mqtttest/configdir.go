package mqtttest

import "os"

// OwnConfigDir keeps the cluster key that nodes make out of the developer's own directory.
// Call it from TestMain, and its result once the tests have run.
func OwnConfigDir() (remove func()) {
	dir, err := os.MkdirTemp("", "braidmq-user-")
	if err == nil {
		err = os.Setenv("XDG_CONFIG_HOME", dir)
	}
	if err != nil {
		panic(err)
	}
	return func() { _ = os.RemoveAll(dir) }
}
