package state

import (
	"github.com/braidmq/braidmq/internal/model/ident"
	"github.com/braidmq/braidmq/internal/model/ruleset"
)

// Producer is a numbered producer. Its Epoch is zero if the cluster knows none of that name.
type Producer struct {
	// Client, Epoch and Instance are those of its latest connection.
	Client    string
	Epoch     ident.Epoch
	Instance  string
	Connected bool
	// User is who it belongs to, as in a Session.
	User string
	// DisconnectedAt is when that ended.
	DisconnectedAt ident.RunTime
	Written        LastWrite
}

// LastWrite is a producer's highest logged number, and the instance that wrote it.
type LastWrite struct {
	Number   ident.Number
	Instance string
}

// Due is when the producer is forgotten, or zero.
func (p Producer) Due() ident.RunTime {
	if p.Connected || p.Epoch.IsZero() {
		return 0
	}
	return p.DisconnectedAt + ruleset.ProducerIdleMillis
}

// ProducerReplaced asks a connection to end, because its producer has connected again.
type ProducerReplaced struct{}

// PublishLost asks a producer's connection to end, because its node has lost one of its publishes.
type PublishLost struct{}

func (ProducerReplaced) change() {}
func (PublishLost) change()      {}
