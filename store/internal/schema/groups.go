package schema

import (
	"math"

	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/wire"
)

// GetGroup reads a group, or returns nil if there is none. A group without subscribers has ended.
func GetGroup(db Reader, pattern string) (*state.Group, error) {
	return get(db, textKey(tableGroup, pattern), readGroup)
}

// ScanGroups visits the groups whose patterns start with prefix and sort after after.
func ScanGroups(db Reader, prefix, after string, visit func(pattern string, g *state.Group) bool) error {
	return scanByName(db, tableGroup, prefix, after, readGroup, visit)
}

func readGroup(r *wire.Reader) *state.Group {
	g := new(state.Group)
	r.Flags(&g.Routing.Ordered, &g.MemberForEveryLane)
	g.Routing.After = wire.Uint[ident.Position](r)
	g.Subscribers = wire.Uint[uint64](r)
	g.CarriedOver = readCarriedOver(r)
	var lane state.Lane
	for i := range g.Lanes {
		var differs bool
		r.Flags(&differs)
		if differs {
			lane.Assignee = entry.ReadEpoch(r)
			lane.Holder = entry.ReadEpoch(r)
			lane.Grant = wire.Uint[ident.Grant](r)
			lane.Deadline = wire.Uint[ident.RunTime](r)
			lane.QoS0After = wire.Uint[ident.Position](r)
		}
		lane.Number = ident.Lane(i)
		lane.Cursor = wire.Uint[ident.Position](r)
		lane.Pending = wire.List(r, wire.Uint[ident.Position])
		g.Lanes[i] = lane
	}
	return g
}

// PutGroup writes a group. Neighbouring lanes mostly share a grant, so that is written only where it changes.
func PutGroup(db Writer, pattern string, g *state.Group) {
	b := wire.AppendFlags(make([]byte, 0, 8*len(g.Lanes)), g.Routing.Ordered, g.MemberForEveryLane)
	b = wire.AppendUint(b, g.Routing.After)
	b = wire.AppendUint(b, g.Subscribers)
	b = appendCarriedOver(b, g.CarriedOver)
	var last state.Lane
	for _, lane := range &g.Lanes {
		differs := lane.Assignee != last.Assignee || lane.Holder != last.Holder ||
			lane.Grant != last.Grant || lane.Deadline != last.Deadline || lane.QoS0After != last.QoS0After
		b = wire.AppendFlags(b, differs)
		if differs {
			b = entry.AppendEpoch(b, lane.Assignee)
			b = entry.AppendEpoch(b, lane.Holder)
			b = wire.AppendUint(b, lane.Grant)
			b = wire.AppendUint(b, lane.Deadline)
			b = wire.AppendUint(b, lane.QoS0After)
		}
		b, last = wire.AppendUints(wire.AppendUint(b, lane.Cursor), lane.Pending), lane
	}
	db.Set(textKey(tableGroup, pattern), b)
}

// DeleteGroup removes a group, but not its members.
func DeleteGroup(db Writer, pattern string) { db.Delete(textKey(tableGroup, pattern)) }

func memberKey(pattern, client string) []byte {
	return append(ownerKey(tableMember, pattern), client...)
}

func joinedKey(client, pattern string) []byte {
	return append(ownerKey(tableJoined, client), pattern...)
}

func readMember(r *wire.Reader) state.Member {
	var m state.Member
	r.Flags(&m.Stalled, &m.Leaving)
	m.Epoch = entry.ReadEpoch(r)
	m.Client = r.Text()
	return m
}

// GetMember reads a member of a group. Its Epoch is zero if the client is not a member.
func GetMember(db Reader, pattern, client string) (state.Member, error) {
	return get(db, memberKey(pattern, client), readMember)
}

// Members reads a group's members, in client order.
func Members(db Reader, pattern string) ([]state.Member, error) {
	return all(db, ownerKey(tableMember, pattern), readMember)
}

// JoinedGroups lists the groups that the client is a member of, in order.
func JoinedGroups(db Reader, client string) ([]string, error) {
	return suffixes(db, joinedKey(client, ""), nil, math.MaxInt)
}

// PutMember writes a member of a group.
func PutMember(db Writer, pattern string, m state.Member) {
	b := entry.AppendEpoch(wire.AppendFlags(nil, m.Stalled, m.Leaving), m.Epoch)
	db.Set(memberKey(pattern, m.Client), wire.AppendBytes(b, m.Client))
	db.Set(joinedKey(m.Client, pattern), present)
}

// DeleteMember reverses PutMember.
func DeleteMember(db Writer, pattern, client string) {
	db.Delete(memberKey(pattern, client))
	db.Delete(joinedKey(client, pattern))
}
