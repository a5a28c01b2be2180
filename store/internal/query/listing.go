package query

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/store/internal/schema"
)

const (
	// sessionsPerLook bounds the work for a page of a query that wants few.
	sessionsPerLook = 16 * limits.PageMessages
	// owedPages bounds the reads that count one backlog.
	owedPages = 16
)

const (
	// stepsPerSeek is how many topics a scan passes in about the time that it takes to start another.
	stepsPerSeek = 16
	// listedValueBytes bounds the values of one page. Each is read whole, for its checksum.
	listedValueBytes = 4 * limits.MiB
)

// ListSessions returns one page, of about limits.PageBytes at most. It leaves out what is in flight.
func (r Reader) ListSessions(q state.SessionQuery) (state.SessionPage, error) {
	return Read(r.Store, func(v *View) (page state.SessionPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanSessions(v.Tables, q.Prefix, q.After, func(client string, session state.Session) bool {
			if len(page.Sessions) == q.Limit || looked == sessionsPerLook || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			last, looked = client, looked+1
			if !session.Epoch.IsZero() && q.Wants(session) {
				session.Inflight, session.Served.Unpositioned = nil, nil
				page.Sessions = append(page.Sessions, state.NamedSession{Client: client, Session: session})
				size += len(client) + len(session.User) + len(session.Producer)
			}
			return true
		})
		return page, err
	})
}

// ListGroups returns one page of the shared groups, by pattern.
func (r Reader) ListGroups(q state.NameQuery) (state.GroupPage, error) {
	return Read(r.Store, func(v *View) (page state.GroupPage, _ error) {
		last, looked, size := "", 0, 0
		err := schema.ScanGroups(v.Tables, q.Prefix, q.After, func(pattern string, g *state.Group) bool {
			if len(page.Groups) == q.Limit || looked == limits.PageMessages || size >= limits.PageBytes {
				page.Next = last
				return false
			}
			last, looked = pattern, looked+1
			if g.Subscribers > 0 {
				page.Groups, size = append(page.Groups, g.Summary(pattern)), size+len(pattern)
			}
			return true
		})
		return page, err
	})
}

// ListTopics returns one page of the topics that start with the prefix, with their retained values.
// Those that have a further level are folded into one branch, which costs at most a seek however
// many they are.
func (r Reader) ListTopics(q state.NameQuery) (state.TreePage, error) {
	return Read(r.Store, func(v *View) (page state.TreePage, _ error) {
		// Both tables are needed, since a value outlives its topic's history.
		withHistory, err := nameTable{View: v}.level(q)
		if err != nil {
			return page, err
		}
		values, err := nameTable{View: v, ofValues: true}.level(q)
		if err != nil {
			return page, err
		}
		names := slices.AppendSeq(slices.Collect(maps.Keys(withHistory)), maps.Keys(values))
		slices.Sort(names)
		nameBytes, valueBytes := 0, 0
		for i, name := range slices.Compact(names) {
			if i == q.Limit || nameBytes >= limits.PageBytes || valueBytes >= listedValueBytes {
				page.Next = page.Nodes[i-1].Name
				break
			}
			twig := fold(q.Prefix, name)
			if value, has := values[name]; has && !twig.IsBranch {
				twig.Value, err = v.valueAt(name, value, v.Head)
				// One damaged value must not hide its neighbours.
				_, twig.Unreadable = errors.AsType[*state.UnreadableError](v.Owner.ReadFailed(err))
				if err != nil && !twig.Unreadable {
					return page, err
				}
			}
			if twig.Value != nil {
				valueBytes += len(twig.Value.Payload)
			}
			page.Nodes, nameBytes = append(page.Nodes, twig), nameBytes+len(name)
		}
		return page, nil
	})
}

// level collects from one table the first names of q's level: one more than a page can take, if it has them.
func (t nameTable) level(q state.NameQuery) (map[string]state.Value, error) {
	found, size := map[string]state.Value{}, 0
	for last, seek := q.After, true; seek; {
		seek = false
		steps := 0
		err := t.scan(q.Prefix, pastBranch(q.Prefix, last), func(name string, value state.Value) bool {
			twig := fold(q.Prefix, name)
			if twig.Name == last {
				steps++
				seek = steps == stepsPerSeek
				return !seek
			}
			more := len(found) < q.Limit && size < limits.PageBytes
			found[twig.Name], last, steps, size = value, twig.Name, 0, size+len(twig.Name)
			return more
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

func fold(prefix, name string) state.TreeNode {
	rest, under := strings.CutPrefix(name, prefix)
	if level, _, deeper := strings.Cut(rest, "/"); under && deeper {
		return state.TreeNode{Name: name[:len(prefix)+len(level)+1], IsBranch: true}
	}
	return state.TreeNode{Name: name}
}

// pastBranch sorts after all that is folded with name, since UTF-8 has no byte 0xff.
func pastBranch(prefix, name string) string {
	if twig := fold(prefix, name); twig.IsBranch {
		return twig.Name + afterAll
	}
	return name
}
