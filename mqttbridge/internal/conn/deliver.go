package conn

import (
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/limits"
	"github.com/braidmq/braidmq/mqttbridge/internal/codec"
	"github.com/braidmq/braidmq/mqttbridge/internal/session"
)

// deliver fills the output buffer. It stops after one read of the store, so that
// answers do not wait behind a long backlog, and reports whether more is to do.
func (w *writer) deliver() (more bool, err error) {
	w.takeNews()
	if w.handOver != nil || w.broken {
		return false, nil
	}
	for len(w.out) < limits.WriteBytes {
		d, need := w.session.Next()
		switch need {
		case session.Nothing:
			w.send(d)
		case session.Acknowledgement:
			return false, nil
		case session.Resends:
			messages, err := w.Store.Messages(w.session.ResendPositions())
			w.session.FeedResends(messages)
			return true, err
		case session.Retained:
			point := w.session.RetainedScan()
			page, err := w.Store.Retained(point.Pattern, point.Scan.After, point.Scan.At)
			if err == nil {
				w.session.FeedRetained(page)
			}
			return true, err
		case session.Log:
			if stored, isNews := w.takeNews(); stored != 0 {
				return true, w.catchUp(stored)
			} else if !isNews {
				return false, nil
			}
		}
	}
	return true, nil
}

// takeNews passes on what the hub has. stored is how far the session must first
// catch up from the store, if it must.
func (w *writer) takeNews() (stored ident.Position, isNews bool) {
	cursor := w.session.Cursor()
	wantLog := w.handOver == nil && w.session.Starved()
	news := w.inbox.Take(cursor, wantLog)
	w.handle(news.Events)
	if wantLog && news.Stored == 0 {
		w.session.FeedLog(news.Live)
	}
	return news.Stored, len(news.Events) > 0 || news.Live.Through > cursor
}

func (w *writer) catchUp(through ident.Position) error {
	page, err := w.Store.Backlog(w.session.Filters(), w.session.Cursor(), through)
	if err == nil {
		w.session.FeedLog(page)
	}
	return err
}

func (w *writer) send(d codec.Delivery) {
	var fits bool
	if w.out, fits = w.encode.Publish(w.out, d); !fits {
		w.session.Acknowledge(d.ID) // as if it had been delivered [MQTT-3.1.2-25]
		w.Logger.Warn("left out a message that is over the client's Maximum Packet Size",
			"client", w.client, "topic", d.Message.Topic, "position", uint64(d.Message.Position))
	}
}

// errUnreadable ends a connection whose backlog cannot be read. Going on would skip it.
var errUnreadable = codec.Because(packets.ErrImplementationSpecificError, "this node cannot read the session's messages")
