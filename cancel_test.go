package perkv_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/perkv/perkv"
)

// A fuse is a context that ends once it has been asked some number of times.
type fuse struct {
	context.Context
	cancel context.CancelFunc
	left   atomic.Int64
}

func newFuse(parent context.Context, length int) *fuse {
	f := new(fuse)
	f.Context, f.cancel = context.WithCancel(parent)
	f.left.Store(int64(length))
	return f
}

func (f *fuse) burn() context.Context {
	if f.left.Add(-1) < 0 {
		f.cancel()
	}
	return f.Context
}

func (f *fuse) Done() <-chan struct{} { return f.burn().Done() }
func (f *fuse) Err() error            { return f.burn().Err() }

// Wherever a context ends, its call says truly what it did, and later calls are unharmed.
func (api) TestContextEndsAtAnyPoint(t *testing.T) {
	db, now := openDB(t, "a=0", "z=0"), "a=0 z=0"
	for round := range rounds(8) {
		for length, cut := 0, true; cut; length++ {
			ctx := newFuse(t.Context(), length)
			a, z := fmt.Sprint("a=", round, "/", length), fmt.Sprint("z=", round, "/", length)
			err := db.Update(ctx, func(tx *perkv.Txn) error {
				if _, err := readKey(tx.Get, "m"); err != nil {
					return err
				}
				return putPairs(tx, a, z)
			}, modes[round%2].options()...)
			cut = ctx.Context.Err() != nil
			ctx.cancel()
			if err == nil {
				now = a + " " + z
			} else {
				wantErr(t, err, context.Canceled)
			}
			wantContents(t, db, now)
		}
	}
}
