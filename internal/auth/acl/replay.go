package acl

// ReplayPrefix goes before a filter in the rules for that filter's history.
const ReplayPrefix = "$replay/"

// forReplay turns what a line says of a filter behind ReplayPrefix into its access to that filter.
func (a access) forReplay() access {
	switch {
	case a&deny != 0:
		return denyReplay
	case a&read != 0:
		return replay
	}
	return 0
}

// MayReplay judges a message from a topic's history. The topic itself must be readable too.
func (r *Rights) MayReplay(name string) bool {
	if r == nil {
		return true
	}
	m := r.match(name)
	return m.allows(read, deny) && m.allows(replay, denyReplay)
}

// HasReplayRule reports whether a replay of a valid filter may start. Some rule must allow
// history under the filter, and the rules for history must speak of every topic under it that
// may be read. A replay thus leaves out only what cannot be read, and what a line denies.
func (r *Rights) HasReplayRule(filter string) bool {
	if r == nil {
		return true
	}
	has := func(m matches, a access) bool { return (m.own|m.patterns)&a != 0 }
	return r.anyTopic(filter, replay, func(m matches) bool { return has(m, replay) }) &&
		!r.anyTopic(filter, read, func(m matches) bool { return m.allows(read, deny) && !has(m, replay|denyReplay) })
}
