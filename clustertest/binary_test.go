package clustertest

import "testing"

// Binary lets this package's own tests run the other commands without building them again.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := releaseBinary()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}
