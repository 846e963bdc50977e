package memengine

import (
	"slices"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/span"
)

// A load is a range being read from disk to become pages. Writes go on meanwhile.
type load struct {
	span span.Span
	// missed lists the writes applied since before the disk was read.
	missed      [][]codec.Mod
	missedBytes int
	cancelled   bool
}

// miss keeps writes for the load to replay, or gives the load up once they pass a limit.
func (l *load) miss(mods []codec.Mod, limit int) {
	const modSize = 64
	if l.cancelled || !slices.ContainsFunc(mods, func(m codec.Mod) bool { return followed(&m, l.span) }) {
		return
	}
	for i := range mods {
		l.missedBytes += modSize + len(mods[i].Key) + len(mods[i].Value)
	}
	if l.missed = append(l.missed, mods); l.missedBytes > limit {
		l.missed, l.cancelled = nil, true
	}
}

const (
	// readAhead is how many pages a load takes while memory is plentiful.
	readAhead = 8
	// maxStray bounds the keys without a value that a load crosses outside the
	// span that was asked for.
	maxStray = 1024
	// Once a load has met a few values in a row that are too large to keep, it takes
	// the next to be like them, and reads only a sample.
	fewOversize, oversizeSample = 2, 32
)

// load brings in the start of a span that no page holds, and goes on past its
// end to fill the page. It gives up quietly: the disk can still be scanned.
func (r *ranges) load(asked span.Span, reverse bool, disk Disk) {
	l, pages := r.beginLoad(asked, reverse)
	if l == nil {
		return
	}
	buf := make([]byte, 0, pages*r.fillSize()+r.maxCell())
	var cells []cell
	var past history
	var last cell
	covered, stray, oversize, unkept := l.span, 0, 0, 0
	wantLong := func() bool { return oversize < fewOversize || oversize%oversizeSample == 0 }
	err := disk.Latest(l.span, reverse, wantLong, func(key []byte, v *codec.Version) bool {
		past.add(history{horizon: v.CommitTS})
		if v.Kind == codec.KindPut {
			start := len(buf)
			buf = appendCell(buf, key, v, r.maxCell())
			last = buf[start:]
			cells = append(cells, last)
			switch {
			case len(v.Long) > r.maxCell():
				oversize++
				unkept += r.maxCell()
			case v.Long != nil:
				oversize = 0
			case v.HasLongValue():
				oversize++
			}
		} else if past.add(history{lastDelete: v.CommitTS}); !asked.Contains(key) {
			stray++
		}
		// It stops a cell short, so that the last one does not spill into a page of its own.
		room := pages*r.loadedSize(last) - unkept - len(buf)
		if room >= max(len(last), r.fillSize()/16) && stray < maxStray && len(last) <= r.maxCell() {
			return true
		}
		covered, _ = l.span.Cut(key, reverse)
		return false
	})
	if reverse {
		slices.Reverse(cells)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.loads = slices.DeleteFunc(r.loads, func(o *load) bool { return o == l })
	if err != nil || len(last) > r.maxCell() || l.cancelled {
		return
	}
	r.install(covered, cells, past, l.missed)
}

// install makes pages of a load. Scans must not see them before the writes that
// they missed, so nothing is published until then.
func (r *ranges) install(in span.Span, cells []cell, past history, missed [][]codec.Mod) {
	r.installing = true
	r.replace(in, cells, past)
	for _, mods := range missed {
		r.follow(mods, in)
	}
	r.installing = false
	r.publish()
}

// beginLoad claims the gap between pages that a span starts in, from there on.
func (r *ranges) beginLoad(asked span.Span, reverse bool) (l *load, pages int) {
	onward := span.Span{Start: asked.Start}
	if reverse {
		onward = span.Span{End: asked.End}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := first(r.tree, onward, reverse); p != nil {
		onward = onward.Beyond(p.span, !reverse)
	}
	if onward.Empty() || r.closed || slices.ContainsFunc(r.loads, func(l *load) bool { return l.span.Overlaps(onward) }) {
		return nil, 0
	}
	l, pages = &load{span: onward.Clone()}, 1
	r.loads = append(r.loads, l)
	memory := r.engine.memory
	if r.evictedAt == 0 || memory.clock.Load()-r.evictedAt > uint64(memory.capacity) {
		pages = min(readAhead, 1+memory.capacity/64)
	}
	return l, pages
}
