package store

import (
	"github.com/braidmq/braidmq/internal/model/entry"
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

// ListGroups returns one page of the shared groups, by pattern.
func (s *Store) ListGroups(q state.NameQuery) (state.GroupPage, error) {
	return read(s, nil, func(v *view) (page state.GroupPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanGroups(v.tables, q.Prefix, q.After, func(pattern string, g *state.Group) bool {
			if len(page.Groups) == q.Limit || looked == limits.PageMessages || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			if last, looked = pattern, looked+1; g.Subscribers > 0 {
				page.Groups, size = append(page.Groups, g.Summary(pattern)), size+len(pattern)
			}
			return true
		})
		return page, err
	})
}

// InspectGroup describes a shared group. Its Group is nil if there is none.
func (r Reader) InspectGroup(pattern string) (state.GroupInspection, error) {
	var head ident.Position
	i, err := read(r.Store, nil, func(v *view) (i state.GroupInspection, err error) {
		head = v.head
		if i.Group, err = schema.GetGroup(v.tables, pattern); err == nil {
			i.Members, err = schema.Members(v.tables, pattern)
		}
		return i, err
	})
	if err != nil || i.Group == nil || i.Subscribers == 0 {
		return state.GroupInspection{}, err
	}
	filter, _ := topic.Shared(pattern)
	now := r.SteadyNow()
	i.OwedMore, err = r.walkBacklog(entry.Owner{IsGroup: true, Name: pattern}, []string{filter}, i.Served(), head, func(page []*state.Message) error {
		for _, m := range page {
			if lane := i.Routing.Lane(m); m.Position > i.Lanes[lane].Cursor && m.QoS > 0 && !m.Expired(now) {
				i.Owed[lane]++
			}
		}
		return nil
	})
	return i, err
}
