// Package member names the nodes of a cluster, and reports their status. Start with ID and Status.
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

// ID is a node's name and a random part that is drawn once for each data directory. A node that has lost its disk has
// forgotten its votes, so Raft must take it for a new node.
type ID string

// NewID draws an ID for a node name.
func NewID(name string) ID { return ID(name + "~" + strings.ToLower(rand.Text()[:12])) }

// Name returns the node name, which is the part that operators see.
func (id ID) Name() string {
	name, _, _ := strings.Cut(string(id), "~")
	return name
}

var validName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,253}$`)

// CheckName returns an error if name is not a valid node name.
func CheckName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("node id %q must be 1 to 253 letters, digits, dots, dashes or underscores", name)
	}
	return nil
}

// Peer is the address of one run of a node.
type Peer struct {
	ID   ID     `json:"id"`
	Addr string `json:"addr"`
	// Boot counts the node's starts, so that a newer address replaces an older one.
	Boot uint64 `json:"boot"`
}

// Membership is a node's entry in the Raft configuration.
type Membership struct {
	ID    ID   `json:"id"`
	Voter bool `json:"voter"`
}

// Member is a member of the cluster, with its address and liveness as one node sees them.
type Member struct {
	Membership
	Addr  string
	Alive bool
}

// Report is what a member tells its peers about itself.
type Report struct {
	// Problem says why the member is not ready, and is empty if it is.
	Problem     string         `json:"problem,omitempty"`
	Island      bool           `json:"island"`
	Position    ident.Position `json:"position"`
	Connections int            `json:"connections"`
	Unshipped   uint64         `json:"unshipped"`
}

// These errors say why a member was not removed.
var (
	ErrUnknown       = errors.New("the cluster has no such member")
	ErrIndispensable = errors.New("the cluster cannot do without it")
)

// Term is a Raft term.
type Term uint64

// OfflineStatus is what the data directory of a stopped node says about its cluster.
type OfflineStatus struct {
	Self       ID
	Generation ident.Generation
	// Term and Index are those of the last entry in its Raft log, which may not have been committed.
	Term    Term
	Index   ident.Index
	Members []Membership
	// HasServed is false if the node has never caught up with the cluster.
	HasServed bool
}

// Unshipped describes the entries that a node has written and not yet seen applied.
type Unshipped struct {
	Entries uint64
	// Age is the age of the oldest one.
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
	// LogBytes is the size of this node's origin logs on disk. LostEntries counts its entries that are recorded as lost.
	LogBytes, LostEntries uint64
	// Damage describes damage to the store that the node runs on with, because it is the only voter.
	Damage string
	// SnapshotsInstalled counts the snapshots that the node has installed since it started.
	SnapshotsInstalled uint64
	// ClockOffset is how far this node's clock is ahead of the cluster's time, or zero while they agree.
	ClockOffset time.Duration
	// HoldingTombstones names the members that keep tombstones alive, since they may still ship an older write.
	HoldingTombstones []string
	// Rules is the cluster's rules level. HoldingRules names the old or silent members that keep it from rising.
	Rules        ident.RulesLevel
	HoldingRules []string
}
