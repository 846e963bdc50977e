package backup

import (
	"bytes"
	"cmp"
	"io"
	"iter"

	"github.com/perkv/perkv/internal/tso"
)

// Write writes what turns base, the snapshot at since, into the snapshot at ts.
// For a full backup since is zero, and base is not used.
//
// Comparing two snapshots needs nothing of a store but scans. It takes as long as
// reading both, however little has changed.
func Write(file io.Writer, since, ts tso.Timestamp, base, snapshot Source) (Info, error) {
	d := differ{Info: Info{Since: since, TS: ts}}
	var err error
	if d.writer, err = newWriter(file, &d.Info); err != nil {
		return Info{}, err
	}
	if since != 0 {
		var stop func()
		d.pull, stop = iter.Pull2(func(yield func(key, value []byte) bool) { d.fail(base(yield)) })
		defer stop()
		d.advance()
	}
	d.fail(snapshot(d.visit))
	for d.hasOld && d.err == nil {
		d.deleteOld()
	}
	if d.err != nil {
		_ = d.writer.drain() // the first error is the cause
		return Info{}, d.err
	}
	return d.Info, d.writer.finish(&d.Info)
}

// A differ is given the new snapshot, and pulls the old one along beside it.
type differ struct {
	Info
	writer *writer
	pull   func() (key, value []byte, ok bool)
	old    Pair
	hasOld bool
	err    error
}

func (d *differ) fail(err error) { d.err = cmp.Or(d.err, err) }

func (d *differ) advance() {
	if d.old.Key, d.old.Value, d.hasOld = d.pull(); d.hasOld {
		d.Base += d.old.digest()
	}
}

func (d *differ) change(p *Pair) {
	if d.Changes++; d.err == nil {
		d.err = d.writer.add(p)
	}
}

func (d *differ) deleteOld() {
	d.change(&Pair{Key: d.old.Key})
	d.advance()
}

func (d *differ) visit(key, value []byte) bool {
	pair, changed := Pair{key, value}, true
	d.Keys++
	d.Digest += pair.digest()
	for d.hasOld && d.err == nil && bytes.Compare(d.old.Key, key) < 0 {
		d.deleteOld()
	}
	if d.hasOld && bytes.Equal(d.old.Key, key) {
		changed = !bytes.Equal(d.old.Value, value)
		d.advance()
	}
	if changed {
		d.change(&pair)
	}
	return d.err == nil
}
