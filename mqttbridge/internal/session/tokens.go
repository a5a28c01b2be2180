package session

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/token"
)

// tokenAfter resumes after m, which the own stream is about to pass.
func (s *Session) tokenAfter(m *state.Message) token.Token {
	t := token.Plain(m.Position)
	if s.isForkPosition(m.Position) {
		t.Served = token.Served{Site: s.island.Site, Through: m.Stamp.Version}
	} else if s.island != nil || m.Position < s.served.Until {
		t.Served = s.servedAndSent()
	}
	return t
}

// clusterMeta is meta with a token that holds in the cluster's log: it covers no position of
// the fork's, and no QoS 2 message that the island has left for later.
func (s *Session) clusterMeta(meta *entry.Meta) *entry.Meta {
	if s.island == nil || meta == nil {
		return meta
	}
	t, limit := meta.Token, s.clusterPosition(noLimit)
	for _, f := range s.island.suspended {
		limit = min(limit, f.Position-1)
	}
	switch {
	case t.UpperBound() <= limit:
	case t.Values: // a resume repeats the other values
		t = token.Token{After: limit, Live: limit, Values: limit > 0}
	case t.IsPlain() && t.Served.Site == 0:
		t = token.Token{After: limit, Served: s.servedAndSent()}
	default:
		t = token.Token{After: min(t.After, limit), Served: t.Served}
	}
	if len(s.island.suspended) > 0 { // one of them may be an earlier island's will, which a version covers
		t.Served = token.Served{}
	}
	return &entry.Meta{Token: t, Replayed: meta.Replayed}
}
