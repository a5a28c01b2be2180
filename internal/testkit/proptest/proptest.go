// Package proptest makes property tests repeatable.
package proptest

import (
	"flag"
	"os"
	"testing"

	_ "pgregory.net/rapid" // declares the flags
)

// Main runs a package's tests with a fixed seed, so that none fails by chance. -rapid.seed=0 tries random seeds.
func Main(m *testing.M) {
	if os.Getenv("RAPID_SEED") == "" {
		set("rapid.seed", "1")
	}
	set("rapid.nofailfile", "true") // the seed reproduces a failure
	m.Run()
}

func set(name, value string) {
	if err := flag.Set(name, value); err != nil {
		panic(err)
	}
}
