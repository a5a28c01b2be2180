// Package httpapi serves a node's HTTP API, which docs/openapi.yaml describes.
//
// Start at Routes, which names each route's handler, and serveRoute, which every request passes first. fairness.go,
// memory.go and jobs.go keep HTTP clients from starving Raft and the MQTT clients.
//
// The caller must make the API an observer of replication before anything is applied, and must call Stop before
// it waits for the requests to end.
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

// Config holds what the API uses of the node.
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
	// Reload reads the node's files again. TokensAfterReload returns the admin tokens that a reload would find.
	Reload            func() error
	TokensAfterReload func() []string
}

// API holds the state that requests share.
type API struct {
	Config
	interrupter
	// outcomes maps the ident.Epoch of each write that waits to a chan *state.Message with a buffer of one.
	outcomes   sync.Map
	watchers   watchers
	topicLocks topicLocks
	// A request may wait for mergeMemory while it holds bodyMemory, but never the other way round.
	bodyMemory                *budget.Budget
	mergeMemory, answerMemory *memoryBudget
	// readQueues has a queue for each route.
	readQueues []*readQueue

	digests           *sharedJob[state.Digest]
	memberReports     *sharedJob[api.Members]
	reloads           *sharedJob[api.Reload]
	tokenFileReads    *sharedJob[[]string]
	exports, profiles job
	backingUp         sync.Mutex

	storeQuery    singleflight.Group
	tokens        adminTokens
	reloadFailure atomic.Pointer[error]

	registry  *prometheus.Registry
	gathering *sharedJob[[]*dto.MetricFamily]
	encoding  *fair.Scheduler
}

// New returns an API that is ready to serve.
func New(config Config) *API {
	a := &API{
		Config: config, bodyMemory: budget.NewSpooling(limits.InboundBytes, config.Store.UploadFile),
		mergeMemory: newMemoryBudget(limits.BodyBytes), answerMemory: newMemoryBudget(limits.AnswerBytes),
		digests: newSharedJob[state.Digest](), memberReports: newSharedJob[api.Members](), reloads: newSharedJob[api.Reload](),
		tokenFileReads: newSharedJob[[]string](), exports: newJob(), profiles: newJob(),
	}
	a.renew()
	a.watchers.head = config.Store.Head().Position
	config.Replicator.ReportWith(a.ownReport)
	return a
}

// Applied implements replication.Observer.
func (a *API) Applied(applied state.Applied) {
	a.passOutcomes(applied)
	a.watchers.applied(applied)
}

// Reloaded records the outcome of a reload, which /v1/status shows.
func (a *API) Reloaded(err error) { a.reloadFailure.Store(&err) }

// Route is one method on one path, with the query parameters that it takes.
type Route struct {
	Method, Path string
	Params       []string
	kind         routeKind
	serve        func(*API, http.ResponseWriter, *request) error
}

// routeKind says whether a route needs a token, and which limit its requests count against.
type routeKind uint8

const (
	// A monitorRoute counts against no limit, so that a busy node is not taken for a dead one.
	monitorRoute routeKind = iota
	// A probeRoute is a monitorRoute that needs no token.
	probeRoute
	// A reloadRoute is a plainRoute that also accepts the tokens which the reload would make valid.
	reloadRoute
	// A plainRoute counts against limits.Requests, and a streamRoute against limits.Streams.
	plainRoute
	streamRoute
)

// Routes lists everything that the API serves, except the dashboard.
func Routes() []Route {
	return []Route{
		{http.MethodGet, "/healthz", nil, probeRoute, (*API).health},
		{http.MethodGet, "/readyz", nil, probeRoute, (*API).readiness},
		{http.MethodGet, "/metrics", nil, monitorRoute, (*API).getMetrics},
		{http.MethodGet, "/v1/status", nil, monitorRoute, (*API).getStatus},
		{http.MethodGet, "/v1/members", nil, monitorRoute, (*API).listMembers},
		{http.MethodGet, "/v1/digest", nil, monitorRoute, (*API).getDigest},
		{http.MethodGet, "/v1/origins", nil, monitorRoute, (*API).listOrigins},
		{http.MethodPost, "/v1/origins/seal", []string{"origin", "force"}, plainRoute, (*API).sealOrigin},
		{http.MethodGet, "/v1/sessions", []string{"prefix", "state", "after", "limit", "stale"}, plainRoute, (*API).listSessions},
		{http.MethodGet, "/v1/session", []string{"client", "stale"}, plainRoute, (*API).getSession},
		{http.MethodDelete, "/v1/session", []string{"client", "born"}, plainRoute, (*API).deleteSession},
		{http.MethodGet, "/v1/groups", []string{"prefix", "after", "limit", "stale"}, plainRoute, (*API).listGroups},
		{http.MethodGet, "/v1/group", []string{"group", "stale"}, plainRoute, (*API).getGroup},
		{http.MethodGet, "/v1/topics", []string{"prefix", "after", "limit", "stale"}, plainRoute, (*API).listTopics},
		{http.MethodDelete, "/v1/member", []string{"node"}, plainRoute, (*API).removeMember},
		{http.MethodPost, "/v1/reload", nil, reloadRoute, (*API).reload},
		{http.MethodGet, "/v1/backup", []string{"stale"}, plainRoute, (*API).getBackup},
		{http.MethodGet, "/v1/record", []string{"topic", "stale"}, plainRoute, (*API).getRecord},
		{http.MethodPut, "/v1/record", []string{"topic"}, plainRoute, (*API).putRecord},
		{http.MethodPatch, "/v1/record", []string{"topic"}, plainRoute, (*API).patchRecord},
		{http.MethodDelete, "/v1/record", []string{"topic"}, plainRoute, (*API).deleteRecord},
		{http.MethodPost, "/v1/publish", []string{"topic", "retain", "qos"}, plainRoute, (*API).publish},
		{http.MethodGet, "/v1/history", []string{"topic", "from", "last", "late", "stale"}, plainRoute, (*API).getHistory},
		{http.MethodGet, "/v1/stream", []string{"filter", "from", "last", "late", "stale"}, streamRoute, (*API).stream},
		{http.MethodGet, "/debug/pprof/profile", []string{"seconds"}, plainRoute, (*API).profileCPU},
		{http.MethodGet, "/debug/pprof/heap", []string{"debug"}, plainRoute, (*API).profile},
		{http.MethodGet, "/debug/pprof/goroutine", []string{"debug"}, plainRoute, (*API).profile},
	}
}

// Handler returns the handler of the API and the dashboard, and must be called only once. The metrics report on
// limiters, whose keys are the values of the label "service".
func (a *API) Handler(limiters map[string]*accept.Limiter) http.Handler {
	mux, allowed := http.NewServeMux(), map[string][]string{}
	slots := map[routeKind]*semaphore.Weighted{plainRoute: semaphore.NewWeighted(limits.Requests), streamRoute: semaphore.NewWeighted(limits.Streams)}
	slots[reloadRoute] = slots[plainRoute]
	for _, route := range Routes() {
		reads := &readQueue{Group: fair.NewGroup(a.Store.Reads(), fair.HalfTheCores())}
		a.readQueues = append(a.readQueues, reads)
		mux.Handle(route.Method+" "+route.Path, a.withErrorReplies(func(w http.ResponseWriter, r *http.Request) error {
			return a.serveRoute(route, slots[route.kind], reads, w, r)
		}))
		allowed[route.Path] = append(allowed[route.Path], route.Method)
		if route.Method == http.MethodGet {
			allowed[route.Path] = append(allowed[route.Path], http.MethodHead)
		}
	}
	for path, methods := range allowed {
		allow := strings.Join(methods, ", ")
		mux.Handle(path, a.withErrorReplies(func(w http.ResponseWriter, r *http.Request) error {
			w.Header().Set("Allow", allow)
			return failf(http.StatusMethodNotAllowed, "%s does not take %.40s, only %s", path, r.Method, allow)
		}))
	}
	dashboard.Mount(mux, nil)
	mux.Handle("/", a.withErrorReplies(func(_ http.ResponseWriter, r *http.Request) error {
		return failf(http.StatusNotFound, "no route %.200q; the dashboard at / and /v1/status are good starts", r.URL.Path)
	}))
	return a.withMetrics(throttle(mux), limiters)
}

// withErrorReplies sends a handler's error as JSON.
func (a *API) withErrorReplies(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if r.ContentLength != 0 { // The server reads a body even if the route does not.
			extendReadDeadline(w, 0)
		}
		err := serve(w, r)
		if err == nil || errors.Is(err, errClientGone) {
			return
		}
		status, body := a.errorResponse(r, err)
		switch {
		case status == http.StatusUnauthorized:
			w.Header().Set("WWW-Authenticate", `Bearer realm="braidmq"`)
		case status == http.StatusServiceUnavailable && isReconnect(r): // A browser reconnects after a stream ends, but never after a 503.
			(&eventWriter{w: w}).fail(body)
			return
		case status == http.StatusServiceUnavailable:
			w.Header().Set("Retry-After", "1")
		}
		_ = replyJSON(w, status, body) // This fails only if the client has gone.
	}
}

// serveRoute does what all routes share. A route that takes the parameter stale reads the replicated state, so the node
// first catches up.
func (a *API) serveRoute(route Route, slots *semaphore.Weighted, reads *readQueue, w http.ResponseWriter, plain *http.Request) error {
	untilRevoked, err := a.authorize(w, plain, route.kind)
	if err != nil {
		return err
	}
	r := &request{Request: plain, connCtx: plain.Context()}
	if route.kind == monitorRoute || route.kind == probeRoute { // The query is ignored, because monitors add parameters to bypass caches.
		return route.serve(a, w, r)
	}
	if r.query, err = parseQuery(r.URL.RawQuery, route.Params); err != nil {
		return err
	}
	if !slots.TryAcquire(1) {
		return failf(http.StatusServiceUnavailable, "this node has too many requests to %s open: try again, or ask another node", route.Path)
	}
	defer slots.Release(1)
	if err := r.check(route.Params, a.Topics); err != nil {
		return err
	}
	ctx, release := a.requestContext(r.connCtx, untilRevoked)
	defer release()
	r.Request, r.reads = plain.WithContext(ctx), socketOf(plain).accountIn(reads)
	if slices.Contains(route.Params, "stale") {
		if err := a.catchUp(r); err != nil {
			return err
		}
	}
	return route.serve(a, w, r)
}
