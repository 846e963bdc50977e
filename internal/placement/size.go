package placement

import (
	"cmp"
	"context"
)

// SplitLarge halves each region that takes more than limit bytes, until none
// does that can be divided.
func (r *Regions) SplitLarge(ctx context.Context, limit int64) error {
	for todo := r.All(); len(todo) > 0; {
		region := todo[0]
		todo = todo[1:]
		size, err := r.engine.Measure(region.Span)
		if err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if size <= limit {
			continue
		}
		middle, err := r.engine.Middle(ctx, region.Span)
		if err == nil && middle != nil {
			var parts []*Region
			parts, err = r.Split([][]byte{middle})
			todo = append(parts, todo...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
