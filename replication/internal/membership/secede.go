package membership

import (
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/member"
)

// Secede gives a stopped node a generation of its own. From then on, no node of the former
// one gets past a handshake with it, or can make it exit.
func (d *Directory) Secede(former ident.Generation) error {
	return d.update(func(c *card) {
		c.Generation, c.Former, c.Founders = ident.NewGeneration(), append(c.Former, former), nil
		c.Peers, c.Standing = map[member.ID]member.Peer{}, Mainland
	})
}

// hasLeft reports whether this node was restored or recovered from that generation.
func (d *Directory) hasLeft(generation ident.Generation) bool {
	return slices.Contains(d.card.Former, generation)
}
