package node_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/internal/testkit/eventually"
	"github.com/braidmq/braidmq/node"
)

type answer struct {
	code   int
	header http.Header
	body   string
}

// open sends a request, with headers as pairs of name and value. The caller closes the body.
func open(t *testing.T, n *node.Node, method, route string, body io.Reader, headers ...string) *http.Response {
	t.Helper()
	r, err := http.NewRequestWithContext(testContext(t), method, "http://"+n.HTTPAddr()+route, body)
	must(t, err)
	for r.Close = true; len(headers) > 0; headers = headers[2:] {
		r.Header.Add(headers[0], headers[1])
	}
	r.Host = r.Header.Get("Host") // the client ignores the header itself
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	return response
}

func finish(t *testing.T, response *http.Response) answer {
	t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	a, r := answer{response.StatusCode, response.Header, string(body)}, response.Request
	if err := checkAgainstOpenAPI(r.Method, r.URL.Path, a); err != nil {
		t.Errorf("%s %s is not as in openapi.yaml: %v", r.Method, r.URL.Path, err)
	}
	return a
}

func send(t *testing.T, n *node.Node, method, route, body string, headers ...string) answer {
	t.Helper()
	return finish(t, open(t, n, method, route, strings.NewReader(body), headers...)) //nolint:bodyclose // finish does
}

func request(t *testing.T, n *node.Node, method, route string) answer {
	t.Helper()
	return send(t, n, method, route, "")
}

func (a answer) ok(t *testing.T) answer {
	t.Helper()
	if a.code != http.StatusOK {
		t.Fatalf("status %d: %.200s", a.code, a.body)
	}
	return a
}

func (a answer) etag() string { return a.header.Get("ETag") }

func decode[T any](t *testing.T, a answer) (decoded T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(a.ok(t).body), &decoded))
	return decoded
}

func get[T any](t *testing.T, n *node.Node, route string) T {
	t.Helper()
	return decode[T](t, request(t, n, http.MethodGet, route))
}

func post(t *testing.T, n *node.Node, topic, payload string) api.Receipt {
	t.Helper()
	return decode[api.Receipt](t, send(t, n, http.MethodPost, "/v1/publish?topic="+url.QueryEscape(topic), payload))
}

func expectFailure(t *testing.T, a answer, code int, cause string) {
	t.Helper()
	var failure api.Error
	err := json.Unmarshal([]byte(a.body), &failure)
	if kind := a.header.Get("Content-Type"); err != nil || kind != "application/json" || a.code != code || !strings.Contains(failure.Cause, cause) {
		t.Errorf("got status %d, %s %.200q, want %d and a JSON error with %q", a.code, kind, a.body, code, cause)
	}
}

func expectWords(t *testing.T, what string, got []string, want string) {
	t.Helper()
	if strings.Join(got, " ") != want {
		t.Errorf("%s: got %.20q, want %s", what, got, want)
	}
}

// together runs subtests all at once. t.Parallel would run only one for each core, although they mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// rawRequest is a request that the test writes and reads at its own pace.
type rawRequest struct {
	*net.TCPConn
	request *http.Request
}

// beginRaw sends a header that announces a body of this length.
func beginRaw(t *testing.T, n *node.Node, method, route string, length int) rawRequest {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, route, nil)
	must(t, err)
	conn, err := net.Dial("tcp", n.HTTPAddr())
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(eventually.Timeout)))
	_, err = fmt.Fprintf(conn, "%s %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", method, route, length)
	must(t, err)
	return rawRequest{conn.(*net.TCPConn), r}
}

func (r rawRequest) response(t *testing.T) *http.Response {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(r), r.request)
	must(t, err)
	return response
}

func (r rawRequest) answer(t *testing.T) answer {
	t.Helper()
	return finish(t, r.response(t)) //nolint:bodyclose // finish does
}

// stream reads server-sent events as a browser does.
type stream struct {
	t     *testing.T
	lines *bufio.Reader
	io.Closer
	// id is what a browser would send as Last-Event-ID.
	id string
}

func openStream(t *testing.T, n *node.Node, query string, headers ...string) *stream {
	t.Helper()
	return streamOf(t, open(t, n, http.MethodGet, "/v1/stream?"+query, nil, headers...)) //nolint:bodyclose // streamOf does
}

func streamOf(t *testing.T, response *http.Response) *stream {
	t.Helper()
	if response.StatusCode != http.StatusOK {
		finish(t, response).ok(t)
	}
	t.Cleanup(func() { _ = response.Body.Close() })
	must(t, checkAgainstOpenAPI(http.MethodGet, "/v1/stream", answer{code: response.StatusCode, header: response.Header}))
	return &stream{t: t, lines: bufio.NewReader(response.Body), Closer: response.Body}
}

// block reads up to an empty line. A keep-alive has no data.
func (s *stream) block() (name, data string) {
	s.t.Helper()
	for name = "message"; ; {
		line, err := s.lines.ReadString('\n')
		must(s.t, err)
		switch field, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case line == "\n" && data == "":
			return name, ""
		case line == "\n":
			must(s.t, openAPI().at("paths", "/v1/stream", "get", "responses", "200", "content", "text/event-stream", "x-event-data", name).validateJSON(data))
			return name, data
		case strings.Contains(line, "\r"):
			s.t.Fatalf("a browser would end a line within %q", line)
		case field == "id":
			s.id = value
		case field == "event":
			name = value
		case field == "data" && data == "":
			data = value
		case field != "":
			s.t.Fatalf("the stream has the line %q", line)
		}
	}
}

func (s *stream) next() (event api.Event) {
	s.t.Helper()
	name, data := s.block()
	for data == "" {
		name, data = s.block()
	}
	if must(s.t, json.Unmarshal([]byte(data), &event)); name != "message" || event.Token != s.id {
		s.t.Fatalf("got the event %s with id %s: %.200s", name, s.id, data)
	}
	return event
}

// until returns the events before the one with this payload, and closes the stream.
func (s *stream) until(last string) (events []api.Event) {
	s.t.Helper()
	defer s.Close()
	for event := s.next(); string(event.Payload) != last; event = s.next() {
		events = append(events, event)
	}
	return events
}

// expectError returns how many messages came before the error that ends the stream.
func (s *stream) expectError(cause string) (messages int) {
	s.t.Helper()
	name, data := s.block()
	for ; name != "error"; name, data = s.block() {
		if data != "" {
			messages++
		}
	}
	if rest, err := io.ReadAll(s.lines); !strings.Contains(data, cause) || len(rest) > 0 || err != nil {
		s.t.Errorf("got %s and then %q (%v), want an error with %q and then the end", data, rest, err, cause)
	}
	return messages
}

func payloadsOf(events []api.Event) (payloads []string) {
	for _, event := range events {
		payloads = append(payloads, string(event.Payload))
	}
	return payloads
}

func hasStatus(a answer, code int) error {
	if a.code != code {
		return fmt.Errorf("status %d, want %d: %.200s", a.code, code, a.body)
	}
	return nil
}
