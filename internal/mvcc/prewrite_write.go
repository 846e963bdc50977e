package mvcc

import (
	"bytes"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

// write turns the checked mutations into locks, or into a commit.
func (p *prewriter) write(reserve func() (tso.Timestamp, error)) (PrewriteResult, error) {
	// Keys before granted get the faster mode; the rest fall back to plain locks.
	var floor, commitTS tso.Timestamp
	granted := 0
	if p.Async || p.OnePhase {
		reserved, err := reserve()
		if err != nil {
			return PrewriteResult{}, err
		}
		floor = max(reserved, p.StartTS+1, p.ForUpdateTS+1, p.MinCommitTS)
		commitTS, granted = p.grant(floor)
	}
	all := granted == len(p.Mutations)
	p.allocate(p.OnePhase && all)
	for i := range p.Mutations {
		m, n := &p.Mutations[i], p.noteOf(i)
		switch {
		case n.skip || m.Op == OpCheckNotExists:
		case p.OnePhase && all:
			p.commitNow(m, &n, commitTS)
		case i < granted:
			p.lock(m, &n, floor)
		default:
			p.lock(m, &n, 0)
		}
	}
	if !all {
		return PrewriteResult{}, nil
	}
	return p.result(commitTS), nil
}

func (p *prewriter) noteOf(i int) keyNote {
	if p.notes == nil {
		return keyNote{}
	}
	return p.notes[i]
}

// grant returns how many of the keys can do without a second phase, and the
// lowest commit timestamp that suits them.
func (p *prewriter) grant(floor tso.Timestamp) (commitTS tso.Timestamp, granted int) {
	for i := range p.Mutations {
		n, bound := p.noteOf(i), floor
		own := n.entry.HeldBy(p.StartTS)
		if own != nil {
			bound = max(floor, own.MinCommitTS)
		}
		switch {
		case p.Mutations[i].Op == OpCheckNotExists:
			bound = max(p.MinCommitTS, p.StartTS+1)
		case n.skip && own.Async && !p.OnePhase:
			bound = own.MinCommitTS
		case n.skip, p.MaxCommitTS != 0 && bound > p.MaxCommitTS:
			return commitTS, i
		}
		commitTS = max(commitTS, bound)
	}
	return commitTS, len(p.Mutations)
}

// allocate sizes the batch, so that it is built without copying.
func (p *prewriter) allocate(commit bool) {
	count, size := len(p.Mutations), recordOverhead
	perRecord := recordOverhead + len(p.Primary)
	if commit {
		perRecord = 12 // a kind, a start timestamp and a value's header
	}
	for i := range p.Mutations {
		if size += perRecord; len(p.Mutations[i].Value) > codec.MaxShortValue {
			count++
		} else {
			size += len(p.Mutations[i].Value)
		}
	}
	if commit && p.pessimistic() {
		count += len(p.Mutations)
	}
	p.mods, p.buf = make([]codec.Mod, 0, count), make([]byte, 0, size)
}

// stageValue stores a long value, or returns a short one for the record to carry.
func (p *prewriter) stageValue(m *Mutation) (short []byte) {
	switch {
	case m.Op.kind() != codec.KindPut:
		return nil
	case len(m.Value) > codec.MaxShortValue:
		p.setValue(m.Key, p.StartTS, m.Value)
		return nil
	case m.Value == nil:
		return []byte{}
	}
	return m.Value
}

func (n *keyNote) lastChangeFor(m *Mutation) codec.LastChange {
	if m.Op.kind() != codec.KindLock {
		return codec.LastChange{}
	}
	return n.lastChange
}

func (p *prewriter) commitNow(m *Mutation, n *keyNote, commitTS tso.Timestamp) {
	p.setWrite(m.Key, commitTS, &codec.Write{
		Kind: m.Op.kind(), StartTS: p.StartTS, Short: p.stageValue(m),
		LastChange: n.lastChangeFor(m), Source: p.Source,
	})
	if n.entry != nil {
		p.setEntry(m.Key, n.entry.Without(p.StartTS))
	}
}

// lock writes the key's lock. floor is zero for a plain two-phase lock.
func (p *prewriter) lock(m *Mutation, n *keyNote, floor tso.Timestamp) {
	l := codec.Lock{
		Kind: m.Op.kind(), Primary: p.Primary, StartTS: p.StartTS, TTL: p.TTL, Short: p.stageValue(m),
		ForUpdateTS: p.ForUpdateTS, TxnSize: p.TxnSize, MinCommitTS: max(p.MinCommitTS, floor),
		LastChange: n.lastChangeFor(m), Source: p.Source, Generation: p.Generation,
		Async: floor != 0 && !p.OnePhase,
	}
	if l.Async && bytes.Equal(m.Key, p.Primary) {
		l.Secondaries = p.Secondaries
	}
	if own := n.entry.HeldBy(p.StartTS); own != nil {
		// Heartbeats and readers may have raised these, and they must not fall.
		l.TTL = max(l.TTL, own.TTL)
		l.MinCommitTS = max(l.MinCommitTS, own.MinCommitTS)
		l.ForUpdateTS = max(l.ForUpdateTS, own.ForUpdateTS)
		if own.HasLongValue() && !l.HasLongValue() {
			p.delete(codec.FamilyDefault, m.Key, p.StartTS)
		}
	}
	if m.Op == OpSharedLock {
		p.setEntry(m.Key, n.entry.WithShared(&l))
	} else {
		p.setLock(m.Key, &l)
	}
}
