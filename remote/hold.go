package remote

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/gc"
	"github.com/perkv/perkv/internal/tso"
)

// A hold is a durable write on the server, so it is renewed rarely, and outlives
// a few missed renewals.
const (
	holdInterval = 10 * time.Second
	holdTTL      = 6 * holdInterval
	// holdSlack is how far the end of history may move while a hold is on its way.
	holdSlack = 50 * time.Millisecond
)

// A serviceHold keeps the server's safe point below all of one DB's transactions.
// It stands at the oldest that was open at the last renewal, or at that moment,
// so a new transaction is covered without a word to the server.
type serviceHold struct {
	pins gc.Pins
	conn *conn
	id   string
	// floor is a timestamp from before the last renewal.
	floor atomic.Uint64

	mu     sync.Mutex
	heldAt tso.Timestamp

	end     context.CancelFunc
	renewer sync.WaitGroup
}

func (h *serviceHold) start(ctx context.Context, c *conn, log *slog.Logger) error {
	h.conn, h.id = c, "perkv-"+rand.Text()
	// A hold that had to be placed ahead covers nothing until the time has reached it.
	for tries := 0; tries == 0 || h.heldAt == 0 || uint64(h.heldAt) > h.floor.Load(); tries++ {
		if tries > 0 {
			time.Sleep(holdSlack / 4)
		}
		if err := h.refresh(ctx); err != nil {
			return err
		}
	}
	ctx, h.end = context.WithCancel(c.open)
	h.renewer.Go(func() {
		for tick := time.Tick(holdInterval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
			}
			if err := h.refresh(ctx); err != nil && ctx.Err() == nil {
				log.Warn("cannot renew the hold on history", "error", err)
			}
		}
	})
	return nil
}

func (h *serviceHold) stop(ctx context.Context) {
	h.end()
	h.renewer.Wait()
	_, _ = h.conn.pd.UpdateServiceGCSafePoint(ctx, h.id, 0, 0) // or it lapses
}

func (h *serviceHold) refresh(ctx context.Context) error {
	now, err := h.conn.Timestamp(ctx)
	if err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.floor.Store(max(h.floor.Load(), uint64(now)))
	want := h.pins.Oldest(now)
	oldest, err := h.set(ctx, want)
	if err == nil && oldest > want && h.heldAt <= want {
		// History has moved past it, in an outage or under a short retention, and may
		// move again. So hold from a little later: a hold stops history when it gets there.
		_, err = h.set(ctx, oldest.Add(holdSlack))
	}
	return err
}

// set moves the hold, unless history already ends above ts. It returns where that is.
func (h *serviceHold) set(ctx context.Context, ts tso.Timestamp) (tso.Timestamp, error) {
	var oldest uint64
	err := h.conn.persist(ctx, func() (err error) {
		oldest, err = h.conn.pd.UpdateServiceGCSafePoint(ctx, h.id, int64(holdTTL.Seconds()), uint64(ts))
		return err
	})
	if err == nil && tso.Timestamp(oldest) <= ts {
		h.heldAt = ts
	}
	return tso.Timestamp(oldest), err
}

// Enter pins at the floor for now, since the timestamp is a round trip away.
func (h *serviceHold) Enter(ctx context.Context, brief bool) *gc.Pin {
	pin := h.pins.Enter(ctx, brief)
	pin.Set(tso.Timestamp(h.floor.Load()))
	return pin
}

// EnterAt has the server hold a past timestamp before anything is read at it.
func (h *serviceHold) EnterAt(ctx context.Context, ts tso.Timestamp) (*gc.Pin, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if ts < h.heldAt {
		switch oldest, err := h.set(ctx, ts); {
		case err != nil:
			return nil, err
		case oldest > ts:
			return nil, h.tooOld(ctx, ts, oldest)
		}
	}
	return h.pins.At(ctx, ts), nil
}

func (h *serviceHold) tooOld(ctx context.Context, ts, oldest tso.Timestamp) error {
	err := fmt.Errorf("%w: %s is before %s, where history ends", errs.ErrSnapshotTooOld,
		ts.Time().Format(time.RFC3339), oldest.Time().Format(time.RFC3339))
	if status, unknown := h.conn.Status(ctx); unknown == nil {
		err = fmt.Errorf("%w (the retention is %v)", err, status.Retention)
	}
	return err
}
