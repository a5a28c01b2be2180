package api

import (
	"time"

	"github.com/braidmq/braidmq/internal/model/ident"
)

// Receipt is the answer to a write.
type Receipt struct {
	Ack      string         `json:"ack"`
	Version  string         `json:"version,omitempty"`
	Position ident.Position `json:"position,omitempty"`
	Token    string         `json:"token,omitempty"`
}

// History is the answer of /v1/history.
type History struct {
	Messages []Message `json:"messages"`
	Next     string    `json:"next,omitempty"`
	Token    string    `json:"token"`
}

// Message is one message of a topic's history.
type Message struct {
	Payload    []byte         `json:"payload"`
	Version    string         `json:"version"`
	Origin     string         `json:"origin"`
	Late       bool           `json:"late"`
	Retain     bool           `json:"retain"`
	Position   ident.Position `json:"position"`
	Time       time.Time      `json:"time"`
	Token      string         `json:"token"`
	Superseded bool           `json:"superseded,omitempty"`
}

// Event is the data of one event of /v1/stream.
type Event struct {
	Topic string `json:"topic"`
	Message
	Replay bool `json:"replay"`
}

// Topics is the answer of /v1/topics.
type Topics struct {
	Topics []Topic `json:"topics"`
	Next   string  `json:"next,omitempty"`
}

// Topic is one topic or, if Branch is set, all topics that start with Name.
type Topic struct {
	Name       string `json:"name"`
	Branch     bool   `json:"branch"`
	Value      *Value `json:"value,omitempty"`
	Unreadable bool   `json:"unreadable,omitempty"`
}

// Value describes a retained value, and has its first bytes.
type Value struct {
	Preview []byte `json:"preview"`
	Size    int    `json:"size"`
	Version string `json:"version"`
}
