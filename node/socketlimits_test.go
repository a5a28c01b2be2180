package node

import (
	"math"
	"testing"
)

func TestOpenFilesAreSharedOut(t *testing.T) {
	for files, want := range map[int]socketLimits{
		256:           {clients: 192, connections: 180, admins: 32, peers: 16},
		1024:          {clients: 768, connections: 720, admins: 128, peers: 64},
		65536:         {clients: 49152, connections: 46080, admins: 8192, peers: 2048},
		1 << 20:       {clients: 1<<20 - 16384, connections: 250_000, admins: 8192, peers: 2048},
		math.MaxInt32: {clients: math.MaxInt32 - 16384, connections: 250_000, admins: 8192, peers: 2048},
	} {
		if got := Defaults().socketLimits(files); got != want {
			t.Errorf("%d files give %+v, want %+v", files, got, want)
		}
	}
}

// A full node needs a spare socket to tell a client that it is full, and the store needs files however many
// clients connect.
func TestEveryLimitOnFilesLeavesSomeOver(t *testing.T) {
	for files := 64; files < 1<<24; files += files/50 + 1 {
		s := Config{MaxConnections: math.MaxInt}.socketLimits(files)
		if left := files - s.clients - s.admins - s.peers; left < min(files/16, 4096)-1 || s.connections >= s.clients || min(s.connections, s.admins, s.peers) < 1 {
			t.Fatalf("%d files give %+v and leave %d", files, s, left)
		}
	}
}
