package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
)

// Island is the terms of a fork: a copy of the store to which a cut-off node applies its
// own entries. Positions above Base are the fork's alone, and must not leave the node.
type Island struct {
	Site ident.Site
	Base ident.Position
}

// SiteLookup tells which node an origin is a run of.
type SiteLookup func(ident.Incarnation) ident.Site

// Served reports whether a reader that was served s has had m.
func (sites SiteLookup) Served(m *Message, s token.Served) bool {
	return s.Site != 0 && m.Stamp.Version <= s.Through && !m.AwaitsQuorum && sites(m.Stamp.Origin) == s.Site
}

// WillDue is a fork's event. The node is to log the will as a publish of its own, which
// then has one version on both sides.
type WillDue struct {
	Client string
	Will   *entry.Publish
}

// LanesRevoked asks a connection to end, because its lanes have moved while its node was silent.
type LanesRevoked struct{}

// NeedsQuorum asks a connection to end, because a fork cannot answer its subscribe. It takes
// the place of that subscribe's Subscribed.
type NeedsQuorum struct{}

// IslandStarted says that what follows comes from a fork.
type IslandStarted struct{ Island }

// IslandEnded says that what follows comes from the cluster again, which by now has applied
// all that the fork had.
type IslandEnded struct {
	// WillPublished means that the cluster has published a will of this client meanwhile.
	WillPublished bool
	// AfterSnapshot means that a snapshot has hidden some of what the cluster did.
	AfterSnapshot bool
}

func (WillDue) event()        {}
func (LanesRevoked) change()  {}
func (NeedsQuorum) change()   {}
func (IslandStarted) change() {}
func (IslandEnded) change()   {}
