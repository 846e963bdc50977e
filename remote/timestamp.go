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
	waiting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	c.queueing.RLock()
	answer := c.pd.GetTSAsync(waiting)
	c.queueing.RUnlock()
	defer context.AfterFunc(ctx, giveUp)()
	physical, logical, err := answer.Wait()
	return tso.FromParts(physical, logical), err
}
