package accept_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/braidmq/braidmq/internal/platform/accept"
)

func TestEachWarningHasItsOwnRateAndCountsWhatWasLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		logger := accept.LimitWarnings(slog.New(slog.NewTextHandler(&log, nil)), 2, 1).With("node", "n1")
		for range 10 {
			logger.Warn("often")
			logger.Error("grave")
		}
		logger.Warn("seldom")
		time.Sleep(time.Second)
		logger.Warn("often")
		for text, want := range map[string]int{"often": 3, "grave": 10, "seldom": 1, "often node=n1 suppressed=8": 1} {
			if got := strings.Count(log.String(), text); got != want {
				t.Errorf("the log has %q %d times, want %d:\n%s", text, got, want, &log)
			}
		}
	})
}
