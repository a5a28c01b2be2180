package acl

// ReplayPrefix goes before a filter in the rules for that filter's history.
const ReplayPrefix = "$replay/"

// forHistory turns what a line says of a filter behind ReplayPrefix into its access to that filter.
func (a access) forHistory() access {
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
	v := r.judge(name)
	return v.allows(read, deny) && v.allows(replay, denyReplay)
}

// HasReplayRule reports whether a replay of a valid filter may start. Some rule must allow
// history under the filter, and the rules for history must speak of every topic under it that
// may be read. A replay thus leaves out only what cannot be read, and what a line denies.
func (r *Rights) HasReplayRule(filter string) bool {
	if r == nil {
		return true
	}
	says := func(v verdict, a access) bool { return (v.own|v.patterns)&a != 0 }
	return r.anyTopic(filter, replay, func(v verdict) bool { return says(v, replay) }) &&
		!r.anyTopic(filter, read, func(v verdict) bool { return v.allows(read, deny) && !says(v, replay|denyReplay) })
}
