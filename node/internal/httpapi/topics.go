package httpapi

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/braidmq/braidmq/internal/ident"
	"github.com/braidmq/braidmq/internal/state"
	"github.com/braidmq/braidmq/internal/topic"
)

// topicQuery refuses parameters other than topic and those allowed, since
// ignoring one would answer a different question.
func topicQuery(r *http.Request, allowed ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, failure{http.StatusBadRequest, err}
	}
	for name, values := range query {
		if name != "topic" && !slices.Contains(allowed, name) {
			return nil, failure{http.StatusBadRequest, fmt.Errorf("unknown parameter %q", name)}
		}
		if len(values) > 1 {
			return nil, failure{http.StatusBadRequest, fmt.Errorf("parameter %q is given twice", name)}
		}
	}
	if err := topic.CheckName(query.Get("topic")); err != nil {
		return nil, failure{http.StatusBadRequest, fmt.Errorf("parameter topic: %w", err)}
	}
	return query, nil
}

// version includes the origin, which breaks ties. Such texts sort as versions do.
func version(s ident.Stamp) string { return s.Version.String() + "-" + s.Origin.String() }

func (n Node) origin(m *state.Message) string {
	if m.Stamp.Origin == ident.Cluster {
		return "will"
	}
	return n.Store.Origin(m.Stamp.Origin).String()
}

func (n Node) record(w http.ResponseWriter, r *http.Request) error {
	query, err := topicQuery(r)
	if err != nil {
		return err
	}
	record, err := n.Store.Record(query.Get("topic"))
	if err != nil {
		return err
	}
	if !record.Value.Exists() {
		return failure{http.StatusNotFound, fmt.Errorf("topic %q has no retained value", query.Get("topic"))}
	}
	messages, err := n.Store.Messages([]ident.Position{record.Value.Position})
	if err != nil {
		return err
	}
	if messages[0].Expired(n.Store.Now()) {
		return failure{http.StatusNotFound, fmt.Errorf("the retained value of topic %q has expired", query.Get("topic"))}
	}
	// Never the publisher's content type: a browser must not run what a device sent.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("ETag", `"`+version(record.Value.Stamp)+`"`)
	_, _ = w.Write(messages[0].Payload) // fails only if the caller has gone
	return nil
}

func (n Node) history(http.ResponseWriter, *http.Request) error { return errors.ErrUnsupported }
