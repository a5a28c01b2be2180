package accept

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"
)

// warningKinds bounds the messages that each have a rate of their own. Any others share one.
const warningKinds = 64

// LimitWarnings returns a logger that passes on a burst of each warning, and then so many a second. The rest
// are logged at the debug level, and the next warning of their kind counts them as "suppressed".
func LimitWarnings(logger *slog.Logger, burst int, perSecond rate.Limit) *slog.Logger {
	return slog.New(limitedHandler{logger.Handler(), &warningRates{burst: burst, perSecond: perSecond, byMessage: map[string]*warningRate{}}})
}

type warningRates struct {
	burst     int
	perSecond rate.Limit

	mu        sync.Mutex
	byMessage map[string]*warningRate
}

type warningRate struct {
	*rate.Limiter
	suppressed int
}

// allow also returns how many warnings of this kind were suppressed since the last that it allowed.
func (w *warningRates) allow(message string) (ok bool, suppressed int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byMessage[message] == nil && len(w.byMessage) >= warningKinds {
		message = ""
	}
	r := w.byMessage[message]
	if r == nil {
		r = &warningRate{Limiter: rate.NewLimiter(w.perSecond, w.burst)}
		w.byMessage[message] = r
	}
	if !r.Allow() {
		r.suppressed++
		return false, 0
	}
	suppressed, r.suppressed = r.suppressed, 0
	return true, suppressed
}

type limitedHandler struct {
	slog.Handler
	rates *warningRates
}

func (h limitedHandler) Handle(ctx context.Context, record slog.Record) error {
	if record.Level == slog.LevelWarn {
		if ok, suppressed := h.rates.allow(record.Message); !ok {
			record.Level = slog.LevelDebug
		} else if suppressed > 0 {
			record = record.Clone()
			record.AddAttrs(slog.Int("suppressed", suppressed))
		}
	}
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	return h.Handler.Handle(ctx, record)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.rates}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.rates}
}
