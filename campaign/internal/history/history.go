// Package history decides whether what clients saw could have come from a
// database that keeps its promises. It knows nothing of perkv, and trusts none
// of its timestamps: only what was read, and the clock of the one process that
// recorded it.
package history

import "time"

// An Outcome is what a client was told of a transaction.
type Outcome uint8

const (
	// Unknown may take effect at any time after it began, or never.
	Unknown Outcome = iota
	// Committed took effect before it returned.
	Committed
	// Failed never takes effect.
	Failed
)

func (o Outcome) String() string { return [...]string{"unknown", "committed", "failed"}[o] }

// A Call is when a transaction ran, and how it ended.
type Call struct {
	Began, Ended time.Duration
	Outcome      Outcome
}
