// Package member names the nodes of a cluster and says how they stand.
package member

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/ident"
)

// ID is a node's name and a random part that is drawn once per data directory.
// A node that lost its disk has forgotten its votes, so it must never pass for
// its former self.
type ID string

// NewID draws an ID for a node name.
func NewID(name string) ID { return ID(name + "~" + strings.ToLower(rand.Text()[:12])) }

// Name is the name that operators see.
func (id ID) Name() string {
	name, _, _ := strings.Cut(string(id), "~")
	return name
}

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,253}$`)

// CheckName says why name cannot name a node, if it cannot.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("node id %q must be 1 to 253 letters, digits, dots, dashes or underscores", name)
	}
	return nil
}

// Peer is where one run of a node can be reached.
type Peer struct {
	ID   ID     `json:"id"`
	Addr string `json:"addr"`
	// Boot counts the node's starts, so that a newer address beats an older one.
	Boot uint64 `json:"boot"`
}

// Seat is a place in the cluster.
type Seat struct {
	ID    ID   `json:"id"`
	Voter bool `json:"voter"`
}

// Member is a seat as one node sees it.
type Member struct {
	Seat
	Addr  string
	Alive bool
}

// Unshipped is a node's entries that it has not yet seen applied.
type Unshipped struct {
	Entries uint64
	// Age is that of the oldest.
	Age time.Duration
}

// Status is the cluster as one node sees it.
type Status struct {
	Origin     ident.Origin
	Generation ident.Generation
	Leader     ID
	Members    []Member
	Island     bool
	Unshipped  Unshipped
	// LogBytes is the size of this node's origin logs on disk, and LostEntries counts their gaps.
	LogBytes, LostEntries uint64
	// SnapshotsInstalled counts those since the node started.
	SnapshotsInstalled uint64
	// HoldingTombstones names the members that may yet ship a write which is older than
	// the start of the log. Tombstones are kept for as long.
	HoldingTombstones []string
}
