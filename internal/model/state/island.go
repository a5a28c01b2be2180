package state

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/token"
)

// Island describes a node that goes on serving while it is cut off, from a fork of its store at the position Base. The
// fork's positions above Base differ from the cluster's, and must not leave the node.
type Island struct {
	Site ident.Site
	Base ident.Position
}

// SiteLookup returns the node that an origin is a run of.
type SiteLookup func(ident.Incarnation) ident.Site

// WasServed reports whether m is one of the messages that s describes.
func (sites SiteLookup) WasServed(m *Message, s token.ServedByIsland) bool {
	return s.Site != 0 && m.Stamp.Version <= s.Through && !m.AwaitsQuorum && sites(m.Stamp.Origin) == s.Site
}

// WillDue asks an island to log a will as its own publish, so that the fork and the cluster give it the same version.
type WillDue struct {
	Client string
	Will   *entry.Publish
}

// LanesRevoked asks a connection to end, because its lanes have moved while its node was silent.
type LanesRevoked struct{}

// NeedsQuorum asks a connection to end, because a fork cannot answer its subscribe. It comes instead of Subscribed.
type NeedsQuorum struct{}

// IslandStarted says that the following events come from a fork.
type IslandStarted struct{ Island }

// IslandEnded says that the following events come from the cluster again, which has applied all entries of the fork.
type IslandEnded struct {
	// WillPublished means that the cluster has published a will of this client meanwhile.
	WillPublished bool
	// AfterSnapshot means that the node has caught up by a snapshot, so it has missed some of the cluster's events.
	AfterSnapshot bool
}

func (WillDue) event()        {}
func (LanesRevoked) change()  {}
func (NeedsQuorum) change()   {}
func (IslandStarted) change() {}
func (IslandEnded) change()   {}
