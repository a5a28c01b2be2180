package main

import (
	"bufio"
	"io"
	"os"
	"unicode/utf8"

	"github.com/braidmq/braidmq/client"
)

// messagePrinter is how sub prints messages.
type messagePrinter struct {
	json, verbose bool
	to            *bufio.Writer
	// terminal means that a payload's control characters would be obeyed.
	terminal bool
}

// jsonMessage has exactly one of the two payloads.
type jsonMessage struct {
	Topic           string      `json:"topic"`
	Payload         *string     `json:"payload,omitempty"`
	PayloadBase64   []byte      `json:"payload_base64,omitempty"`
	Token           string      `json:"token"`
	Version         string      `json:"version"`
	Origin          string      `json:"origin"`
	Retain          bool        `json:"retain"`
	Late            bool        `json:"late"`
	Replay          bool        `json:"replay"`
	Seq             uint64      `json:"seq,omitempty"`
	ExpirySeconds   float64     `json:"expiry_seconds,omitempty"`
	ContentType     string      `json:"content_type,omitempty"`
	ResponseTopic   string      `json:"response_topic,omitempty"`
	CorrelationData []byte      `json:"correlation_data,omitempty"`
	Properties      [][2]string `json:"properties,omitempty"`
}

func (o *messagePrinter) open(w io.Writer) {
	o.to = bufio.NewWriter(w)
	if f, ok := w.(*os.File); ok {
		info, err := f.Stat()
		o.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
}

// print leaves the errors of its writes to Flush, which repeats them.
func (o *messagePrinter) print(batch []*client.Delivery) error {
	for _, d := range batch {
		if o.json {
			_ = printJSON(o.to, asJSON(d))
			continue
		}
		if o.verbose {
			_, _ = o.to.WriteString(quoteIfUnsafe(d.Topic) + " ")
		}
		if o.terminal {
			_, _ = o.to.WriteString(quoteIfUnsafe(string(d.Payload)))
		} else {
			_, _ = o.to.Write(d.Payload)
		}
		_ = o.to.WriteByte('\n')
	}
	return o.to.Flush()
}

func asJSON(d *client.Delivery) jsonMessage {
	m := jsonMessage{
		Topic: d.Topic, Token: d.Token, Version: d.Version, Origin: d.Origin, Retain: d.Retain, Late: d.Late, Replay: d.Replayed, Seq: d.Seq,
		ExpirySeconds: d.Expiry.Seconds(), ContentType: d.ContentType, ResponseTopic: d.ResponseTopic, CorrelationData: d.CorrelationData,
	}
	if utf8.Valid(d.Payload) {
		m.Payload = new(string(d.Payload))
	} else {
		m.PayloadBase64 = d.Payload
	}
	for _, p := range d.Properties {
		m.Properties = append(m.Properties, [2]string{p.Key, p.Value})
	}
	return m
}
