package consensus

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/hashicorp/go-hclog"
)

// raftLogger sends Raft's lines to logger at debug level. Raft calls every missed
// heartbeat an error; what an operator should know, BraidMQ logs itself.
func raftLogger(logger *slog.Logger) hclog.Logger {
	if !logger.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	l := hclog.NewInterceptLogger(&hclog.LoggerOptions{Output: io.Discard, Level: hclog.Off})
	l.RegisterSink(debugSink{logger.With("part", "raft")})
	return l
}

type debugSink struct{ logger *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	s.logger.Debug(message, "detail", strings.TrimSpace(fmt.Sprintln(args...)))
}
