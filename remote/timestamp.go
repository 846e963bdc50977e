package remote

import (
	"context"

	"github.com/perkv/perkv/internal/tso"
)

// Timestamp implements [txn.Store].
func (c *conn) Timestamp(ctx context.Context) (ts tso.Timestamp, err error) {
	err = c.persist(ctx, func() (err error) {
		ts, err = c.askTimestamp(ctx)
		return err
	})
	return ts, err
}

// askTimestamp lets neither ctx nor the connection end while its request is being
// queued. PD's client would put the request back in its pool and yet answer it, and
// later callers would get zero, or another's timestamp, with no error
// (https://github.com/tikv/pd/issues/11274). Giving up afterwards is safe.
func (c *conn) askTimestamp(ctx context.Context) (tso.Timestamp, error) {
	late := &lateContext{Context: ctx}
	c.queueing.RLock()
	answer := c.pd.GetTSAsync(late)
	c.queueing.RUnlock()
	late.queued = true
	physical, logical, err := answer.Wait()
	return tso.FromParts(physical, logical), err
}

// A lateContext hides its end until the request is queued. It is for PD's client alone,
// which calls Done anew to wait. A derived context would slow every read.
type lateContext struct {
	context.Context
	queued bool
}

func (c *lateContext) Done() <-chan struct{} {
	if !c.queued {
		return nil
	}
	return c.Context.Done()
}
