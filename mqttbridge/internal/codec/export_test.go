package codec

// Version is the protocol level that the client's CONNECT named, even if it was refused.
func (r *Reader) Version() Version { return r.version }
