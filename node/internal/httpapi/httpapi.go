// Package httpapi serves a node's HTTP API. docs/openapi.yaml describes it.
//
// Its user must
//
//  1. make the API an observer of replication, before anything is applied, and
//  2. call Stop before it waits for the requests to end.
package httpapi

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/braidmq/braidmq/internal/auth/localtoken"
	"github.com/braidmq/braidmq/internal/dashboard"
	"github.com/braidmq/braidmq/internal/model/state"
	"github.com/braidmq/braidmq/internal/model/topic"
	"github.com/braidmq/braidmq/internal/platform/accept"
	"github.com/braidmq/braidmq/internal/platform/budget"
	"github.com/braidmq/braidmq/internal/platform/fair"
	"github.com/braidmq/braidmq/internal/platform/limits"
	"github.com/braidmq/braidmq/internal/protocol/api"
	"github.com/braidmq/braidmq/mqttbridge"
	"github.com/braidmq/braidmq/replication"
	"github.com/braidmq/braidmq/store"
)

// Config is the parts of the node that the API uses.
type Config struct {
	Store      *store.Store
	Replicator *replication.Replicator
	Bridge     *mqttbridge.Bridge
	LocalAck   bool
	LogSize    int64
	Retention  state.Policy
	// MaxBody is the largest payload, in bytes.
	MaxBody int
	Topics  topic.Limit
	// Ready returns nil, or why the node is not ready.
	Ready  func() error
	Logger *slog.Logger

	// LocalToken is the admin token that the node has made for itself, or nil.
	LocalToken *localtoken.Token
	// Reload reads the node's files again, and TokensAfterReload returns the admin tokens that it would find.
	Reload            func() error
	TokensAfterReload func() []string
}

// API is the state that requests share.
type API struct {
	Config
	service service
	// outcomes maps the ident.Epoch of each write that waits to a chan *state.Message with a buffer of one.
	outcomes sync.Map
	watchers watchers
	turns    turns
	// A request may wait for merges while it holds bodies, never the other way round.
	bodies          *budget.Budget
	merges, answers *room
	// reads has a queue for each route.
	reads []*readQueue

	digests           *sharedJob[state.Digest]
	memberReports     *sharedJob[api.Members]
	reloads           *sharedJob[api.Reload]
	nextTokens        *sharedJob[[]string]
	exports, profiles job
	backingUp         sync.Mutex

	asking singleflight.Group
	tokens tokens
	// reloadFailure is the error of the last reload, if that failed.
	reloadFailure atomic.Pointer[error]

	registry  *prometheus.Registry
	gathering *sharedJob[[]*dto.MetricFamily]
	encoding  *fair.Scheduler
}

// New returns an API that is ready to serve.
func New(config Config) *API {
	a := &API{
		Config: config, bodies: budget.NewSpooling(limits.InboundBytes, config.Store.UploadFile),
		merges: newRoom(limits.BodyBytes), answers: newRoom(limits.AnswerBytes),
		digests: newSharedJob[state.Digest](), memberReports: newSharedJob[api.Members](), reloads: newSharedJob[api.Reload](),
		nextTokens: newSharedJob[[]string](), exports: newJob(), profiles: newJob(),
	}
	a.service.begin()
	a.watchers.head = config.Store.Head().Position
	config.Replicator.ReportWith(a.ownReport)
	return a
}

// Applied implements replication.Observer.
func (a *API) Applied(applied state.Applied) {
	a.passOutcomes(applied)
	a.watchers.applied(applied)
}

// Interrupted ends the streams, and the requests that wait for the cluster.
func (a *API) Interrupted(cause error) { a.service.interrupt(cause) }

// Stop does so for good.
func (a *API) Stop(cause error) { a.service.stop(cause) }

// Reloaded takes the outcome of a reload, for the status.
func (a *API) Reloaded(failure error) { a.reloadFailure.Store(&failure) }

// Route is one method on one path.
type Route struct {
	Method, Path string
	// Params are the query parameters that it takes.
	Params []string
	kind   kind
	serve  func(*API, http.ResponseWriter, *request) error
}

// kind says which limit a request counts against.
type kind uint8

const (
	// A report is always answered, so that a busy node is not taken for a dead one.
	report kind = iota
	// A probe is a report that needs no token.
	probe
	// A reload is an exchange that also takes the tokens which it would put in force.
	reload
	exchange
	streaming
)

// Routes is all that the API serves.
func Routes() []Route {
	return []Route{
		{http.MethodGet, "/healthz", nil, probe, (*API).health},
		{http.MethodGet, "/readyz", nil, probe, (*API).readiness},
		{http.MethodGet, "/metrics", nil, report, (*API).metrics},
		{http.MethodGet, "/v1/status", nil, report, (*API).status},
		{http.MethodGet, "/v1/members", nil, report, (*API).listMembers},
		{http.MethodGet, "/v1/digest", nil, report, (*API).digest},
		{http.MethodGet, "/v1/origins", nil, report, (*API).origins},
		{http.MethodPost, "/v1/origins/seal", []string{"origin", "force"}, exchange, (*API).seal},
		{http.MethodGet, "/v1/sessions", []string{"prefix", "state", "after", "limit", "stale"}, exchange, (*API).listSessions},
		{http.MethodGet, "/v1/session", []string{"client", "stale"}, exchange, (*API).getSession},
		{http.MethodDelete, "/v1/session", []string{"client", "born"}, exchange, (*API).deleteSession},
		{http.MethodGet, "/v1/groups", []string{"prefix", "after", "limit", "stale"}, exchange, (*API).listGroups},
		{http.MethodGet, "/v1/group", []string{"group", "stale"}, exchange, (*API).getGroup},
		{http.MethodGet, "/v1/topics", []string{"prefix", "after", "limit", "stale"}, exchange, (*API).listTopics},
		{http.MethodDelete, "/v1/member", []string{"node"}, exchange, (*API).removeMember},
		{http.MethodPost, "/v1/reload", nil, reload, (*API).reload},
		{http.MethodGet, "/v1/backup", []string{"stale"}, exchange, (*API).backup},
		{http.MethodGet, "/v1/record", []string{"topic", "stale"}, exchange, (*API).getRecord},
		{http.MethodPut, "/v1/record", []string{"topic"}, exchange, (*API).putRecord},
		{http.MethodPatch, "/v1/record", []string{"topic"}, exchange, (*API).patchRecord},
		{http.MethodDelete, "/v1/record", []string{"topic"}, exchange, (*API).deleteRecord},
		{http.MethodPost, "/v1/publish", []string{"topic", "retain", "qos"}, exchange, (*API).publish},
		{http.MethodGet, "/v1/history", []string{"topic", "from", "last", "late", "stale"}, exchange, (*API).history},
		{http.MethodGet, "/v1/stream", []string{"filter", "from", "last", "late", "stale"}, streaming, (*API).stream},
		{http.MethodGet, "/debug/pprof/profile", []string{"seconds"}, exchange, (*API).profileCPU},
		{http.MethodGet, "/debug/pprof/heap", []string{"debug"}, exchange, (*API).profile},
		{http.MethodGet, "/debug/pprof/goroutine", []string{"debug"}, exchange, (*API).profile},
	}
}

// Handler serves the API. The metrics include the doors, by service. Call it once.
func (a *API) Handler(doors map[string]*accept.Limiter) http.Handler {
	mux, allowed := http.NewServeMux(), map[string][]string{}
	slots := map[kind]*semaphore.Weighted{exchange: semaphore.NewWeighted(limits.Requests), streaming: semaphore.NewWeighted(limits.Streams)}
	slots[reload] = slots[exchange]
	for _, route := range Routes() {
		reads := &readQueue{Group: fair.NewGroup(a.Store.Reads(), fair.HalfTheCores())}
		a.reads = append(a.reads, reads)
		mux.Handle(route.Method+" "+route.Path, a.handle(func(w http.ResponseWriter, r *http.Request) error {
			return a.admit(route, slots[route.kind], reads, w, r)
		}))
		allowed[route.Path] = append(allowed[route.Path], route.Method)
		if route.Method == http.MethodGet {
			allowed[route.Path] = append(allowed[route.Path], http.MethodHead)
		}
	}
	for path, methods := range allowed {
		allow := strings.Join(methods, ", ")
		mux.Handle(path, a.handle(func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Allow", allow)
			return failf(http.StatusMethodNotAllowed, "%s does not take %.40s, only %s", path, r.Method, allow)
		}))
	}
	dashboard.Mount(mux, nil)
	mux.Handle("/", a.handle(func(_ http.ResponseWriter, r *http.Request) error {
		return failf(http.StatusNotFound, "no route %.200q; the dashboard at / and /v1/status are good starts", r.URL.Path)
	}))
	return a.measure(paceArrivals(mux), doors)
}

func (a *API) handle(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if r.ContentLength != 0 { // the server reads a body even if the route does not
			allowRead(w, 0)
		}
		err := serve(w, r)
		if err == nil || errors.Is(err, errHungUp) {
			return
		}
		status, body := a.explain(r, err)
		switch {
		case status == http.StatusUnauthorized:
			w.Header().Set("WWW-Authenticate", `Bearer realm="braidmq"`)
		case status == http.StatusServiceUnavailable && isReconnect(r): // a browser tries again after a stream's end, but never after a 503
			(&events{w: w}).fail(body)
			return
		case status == http.StatusServiceUnavailable:
			w.Header().Set("Retry-After", "1")
		}
		_ = reply(w, status, body) // fails only if the caller has gone
	}
}

func (a *API) admit(route Route, slots *semaphore.Weighted, reads *readQueue, w http.ResponseWriter, plain *http.Request) error {
	untilRevoked, err := a.authorize(w, plain, route.kind)
	if err != nil {
		return err
	}
	r := &request{Request: plain, caller: plain.Context()}
	if route.kind == report || route.kind == probe { // its query is ignored: monitors add parameters to get past caches
		return route.serve(a, w, r)
	}
	if r.query, err = parseQuery(r.URL.RawQuery, route.Params); err != nil {
		return err
	}
	if !slots.TryAcquire(1) {
		return failf(http.StatusServiceUnavailable, "this node has too many requests to %s open: try again, or ask another node", route.Path)
	}
	defer slots.Release(1)
	for _, name := range route.Params {
		if err := r.checkParam(name, a.Topics); err != nil {
			return err
		}
	}
	ctx, release := a.service.join(r.caller, untilRevoked)
	defer release()
	r.Request, r.reader = plain.WithContext(ctx), socketOf(plain).readerIn(reads)
	if slices.Contains(route.Params, "stale") {
		if err := a.catchUp(r); err != nil {
			return err
		}
	}
	return route.serve(a, w, r)
}
