// Package member names the nodes of a cluster and says how they stand.
package member

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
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

// Report is how a member says that it stands.
type Report struct {
	// Problem is empty if it is ready.
	Problem     string         `json:"problem,omitempty"`
	Island      bool           `json:"island"`
	Position    ident.Position `json:"position"`
	Connections int            `json:"connections"`
	Unshipped   uint64         `json:"unshipped"`
}

// Why a member is not removed.
var (
	ErrUnknown = errors.New("the cluster has no such member")
	ErrStays   = errors.New("the cluster cannot do without it")
)

// Term rises with every election and hand-over.
type Term uint64

// Survey is what a stopped node knows of its cluster.
type Survey struct {
	Self       ID
	Generation ident.Generation
	// Term and Index are those of its last commit, which may be unconfirmed.
	Term  Term
	Index ident.Index
	Seats []Seat
	// HasServed is false of a node that never caught up.
	HasServed bool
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
	Term       Term
	Members    []Member
	Island     bool
	Unshipped  Unshipped
	// LogBytes is the size of this node's origin logs on disk, and LostEntries counts their gaps.
	LogBytes, LostEntries uint64
	// Damage is what the only voter has found in its store, and goes on with.
	Damage string
	// SnapshotsInstalled counts those since the node started.
	SnapshotsInstalled uint64
	// ClockOffset is how far this node's clock is ahead of the cluster's time or, if negative,
	// behind. It is zero while they agree.
	ClockOffset time.Duration
	// HoldingTombstones names the members that may yet ship a write which is older than
	// the start of the log. Tombstones are kept for as long.
	HoldingTombstones []string
	// Rules is the cluster's level, and HoldingRules names the members that keep it from rising:
	// those that run an older release or do not answer.
	Rules        ident.RulesLevel
	HoldingRules []string
}
