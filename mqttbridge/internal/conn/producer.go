package conn

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
)

// number marks a producer's publish for its fence, and for its number if it has one. On other
// connections braid-seq is a property like any other, since bridges pass it on.
func (r *reader) number(p *entry.Publish) error {
	values := codec.UserValues(p.Properties, extension.Seq)
	if len(values) == 0 && p.QoS == 0 {
		return nil
	}
	r.numbering.Follows, r.numbering.Number = max(r.numbering.Follows, r.numbering.Number), 0
	if len(values) > 0 {
		n, err := strconv.ParseUint(values[0], 10, 63)
		if err != nil || n == 0 || len(values) > 1 {
			return cannot(fmt.Sprintf("%s must be given once, as a number from 1 to %d, not %.40q", extension.Seq, math.MaxInt64, values[0]))
		}
		r.numbering.Number = ident.Number(n)
	}
	p.Numbering, p.AwaitsQuorum = &r.numbering, true
	return nil
}

// findProducer names the producer's latest connection in the connect, and returns the producer.
func (c *claim) findProducer() (state.Producer, error) {
	if c.op.Producer == nil {
		return state.Producer{}, nil
	}
	p, err := c.Store.Producer(c.terms.producer)
	c.op.Producer.Previous = p.Epoch
	return p, err
}

func retires(disconnect *codec.Packet) bool {
	return slices.Contains(disconnect.Properties.User, packets.UserProperty{Key: extension.Retire, Val: "true"})
}
