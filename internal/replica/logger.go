package replica

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/perkv/perkv/internal/region"
)

// A raftLogger shows what Raft has to say only when debugging, unless it is an error.
type raftLogger struct {
	log   *slog.Logger
	group region.ID
}

func (l raftLogger) logf(level slog.Level, format string, v ...any) {
	if ctx := context.Background(); l.log.Enabled(ctx, level) {
		l.log.Log(ctx, level, fmt.Sprintf(format, v...), "region", l.group)
	}
}

func (raftLogger) Debug(...any)                       {}
func (raftLogger) Debugf(string, ...any)              {}
func (l raftLogger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l raftLogger) Infof(format string, v ...any)    { l.logf(slog.LevelDebug, format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.Infof(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Errorf(format string, v ...any)   { l.logf(slog.LevelError, format, v...) }
func (l raftLogger) Fatal(v ...any)                   { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (l raftLogger) Panic(v ...any)                   { l.Panicf("%s", fmt.Sprint(v...)) }

// Panicf is for a broken invariant of Raft, after which it is not safe to go on.
func (l raftLogger) Panicf(format string, v ...any) {
	panic(fmt.Sprintf("region %d: %s", l.group, fmt.Sprintf(format, v...)))
}
