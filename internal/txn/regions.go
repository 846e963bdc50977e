package txn

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
)

// An item is something that a command carries: a key, or a mutation.
type item interface{ []byte | mvcc.Mutation }

func measure[T item](it *T) (key []byte, size int) {
	switch it := any(it).(type) {
	case *mvcc.Mutation:
		return it.Key, len(it.Key) + len(it.Value)
	case *[]byte:
		return *it, len(*it)
	}
	return nil, 0
}

// split cuts items, which are in key order, into batches that each fit one
// command: of one region, and not too large.
func split[T item](ctx context.Context, c *Client, items []T) (batches [][]T, err error) {
	for len(items) > 0 {
		key, size := measure(&items[0])
		region, err := c.store.Region(ctx, key, false)
		if err != nil {
			return nil, err
		}
		n := 1
		for ; n < len(items) && size < c.batchSize; n++ {
			key, more := measure(&items[n])
			if size += more; !region.EndsAfter(key) {
				break
			}
		}
		batches, items = append(batches, items[:n:n]), items[n:]
	}
	return batches, nil
}

// eachBatch sends items in parallel batches, and cuts again any whose region
// has changed. After an error it starts no more, and cancels the others.
func eachBatch[T item](ctx context.Context, c *Client, items []T, send func(context.Context, []T) error) error {
	return sendBatches(ctx, c, items, backoff{}, send)
}

func sendBatches[T item](ctx context.Context, c *Client, items []T, waited backoff, send func(context.Context, []T) error) error {
	batches, err := split(ctx, c, items)
	if err != nil {
		return err
	}
	one := func(ctx context.Context, batch []T) error {
		err := send(ctx, batch)
		if !errors.Is(err, ErrRegionChanged) {
			return err
		}
		wait := waited
		if err := wait.sleep(ctx); err != nil {
			return err
		}
		return sendBatches(ctx, c, batch, wait, send)
	}
	if len(batches) == 1 {
		return one(ctx, batches[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(c.parallel)
	for _, batch := range batches {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return one(ctx, batch)
		})
	}
	return group.Wait()
}

// firstRegion returns the part of a span that lies in the region where a scan of it begins.
func (c *Client) firstRegion(ctx context.Context, in span.Span, reverse bool) (span.Span, error) {
	from := in.Start
	if reverse {
		from = in.End
	}
	region, err := c.store.Region(ctx, from, reverse)
	return in.Intersect(region), err
}

// EachRegion sends a span one region at a time.
func (c *Client) EachRegion(ctx context.Context, in span.Span, send func(span.Span) error) error {
	for wait := (backoff{}); !in.Empty(); {
		part, err := c.firstRegion(ctx, in, false)
		if err == nil {
			err = send(part)
		}
		if errors.Is(err, ErrRegionChanged) {
			err = wait.sleep(ctx)
		} else {
			in = in.Beyond(part, false)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A backoff spaces out the retries of one operation.
type backoff struct{ delay time.Duration }

const (
	firstDelay = 500 * time.Microsecond
	maxDelay   = 100 * time.Millisecond
)

func (b *backoff) next() time.Duration {
	b.delay = min(max(2*b.delay, firstDelay), maxDelay)
	return b.delay/2 + rand.N(b.delay/2)
}

func (b *backoff) sleep(ctx context.Context) error {
	select {
	case <-time.After(b.next()):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
