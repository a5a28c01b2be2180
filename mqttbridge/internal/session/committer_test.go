package session_test

import (
	"maps"
	"slices"

	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/protocol/extension"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// job is a delivery that an application has yet to commit. It outlasts its connection.
type job struct {
	session.Delivery
	on *link
	// grant is the one that its commit is made under.
	grant ident.Grant
}

type grants map[ident.Lane]extension.Grant

func grantsOf(n *extension.GrantNotice) grants {
	held := grants{}
	for _, g := range n.Grants {
		held[g.Lane] = g
	}
	return held
}

// committer is the client's end of one connection that commits.
type committer struct {
	*link
	// incoming is written and not read. An empty report stands for a delivery.
	incoming []session.Report
	// holds is what the client has read of its lanes, and told what has been written.
	holds, told grants
	// outgoing is sent and not taken, and unconfirmed has the jobs of each request.
	outgoing    []extension.CommitRequest
	unconfirmed [][]job
	// taken and confirmed count requests, and so are their packet ids.
	taken, confirmed ident.PacketID
	// sizes are those of the deliveries that await their PUBACK.
	sizes  map[ident.PacketID]int
	serial extension.Serial
}

// readReports stops at the next delivery.
func (c *committer) readReports() {
	for ; len(c.incoming) > 0 && c.incoming[0] != (session.Report{}); c.incoming = c.incoming[1:] {
		if notice := c.incoming[0].Notice; notice != nil {
			c.holds = grantsOf(notice)
		}
	}
}

// request commits by serial what came on this connection under a grant that still stands, and
// the rest by position.
func (c *committer) request(jobs []job, release []extension.Grant) {
	var (
		serials   []extension.Serial
		positions []ident.Position
	)
	jobs = slices.Clone(jobs)
	for i, j := range jobs {
		if j.Lane != nil {
			jobs[i].grant = c.holds[*j.Lane].Grant
		}
		if j.on == c.link && j.grant == jobs[i].grant {
			serials = append(serials, j.Serial)
		} else {
			positions = append(positions, j.Message.Position)
		}
	}
	c.outgoing = append(c.outgoing, extension.CommitRequest{Deliveries: extension.Merge(serials), Positions: extension.Merge(positions), Group: workGroup, Release: release})
	c.unconfirmed = append(c.unconfirmed, jobs)
}

func (c *committer) stopping() (lanes []extension.Grant) {
	for _, lane := range slices.Sorted(maps.Keys(c.holds)) {
		if c.holds[lane].Stop {
			lanes = append(lanes, c.holds[lane])
		}
	}
	return lanes
}
