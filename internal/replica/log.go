package replica

import (
	"cmp"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/region"
)

// A raftLog is a group's [raft.Storage]. It keeps an entry in memory until it is
// applied; after that only a follower that lags asks for it.
type raftLog struct {
	*group
	entries []logEntry // from Truncated+1
}

type logEntry struct {
	term uint64
	// end is the bytes in the log up to here, counted from any point.
	end   int
	entry *raftpb.Entry // nil if only on disk
}

// entryOverhead is about what an entry takes beyond its data.
const entryOverhead = 64

func appendEntry(entries []logEntry, e *raftpb.Entry) []logEntry {
	end := len(e.Data) + entryOverhead
	if len(entries) > 0 {
		end += entries[len(entries)-1].end
	}
	return append(entries, logEntry{e.GetTerm(), end, e})
}

func (l *raftLog) last() uint64                { return l.Truncated + uint64(len(l.entries)) }
func (l *raftLog) at(i uint64) *logEntry       { return &l.entries[i-l.Truncated-1] }
func (l *raftLog) FirstIndex() (uint64, error) { return l.Truncated + 1, nil }
func (l *raftLog) LastIndex() (uint64, error)  { return l.last(), nil }

// size leaves out the first entry, which does not matter to a limit.
func (l *raftLog) size() int {
	if len(l.entries) == 0 {
		return 0
	}
	return l.at(l.last()).end - l.entries[0].end
}

func (l *raftLog) InitialState() (*raftpb.HardState, *raftpb.ConfState, error) {
	p := l.position
	return &raftpb.HardState{Term: &p.Term, Vote: &p.Vote, Commit: &p.Commit}, l.confState(), nil
}

func (l *raftLog) confState() *raftpb.ConfState {
	state := raftpb.EnsureConfState(nil)
	for i := 0; l.Region != nil && i < len(l.Region.Peers); i++ {
		if p := l.Region.Peers[i]; p.Learner {
			state.Learners = append(state.Learners, uint64(p.ID))
		} else {
			state.Voters = append(state.Voters, uint64(p.ID))
		}
	}
	return state
}

func (l *raftLog) Term(i uint64) (uint64, error) {
	switch {
	case i < l.Truncated:
		return 0, raft.ErrCompacted
	case i == l.Truncated:
		return l.TruncatedTerm, nil
	case i > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.at(i).term, nil
}

func (l *raftLog) Entries(lo, hi, maxSize uint64) (entries []*raftpb.Entry, _ error) {
	if lo <= l.Truncated {
		return nil, raft.ErrCompacted
	}
	for i, size := lo, uint64(0); i < hi; i++ {
		e := l.at(i).entry
		if e == nil {
			var err error
			if e, err = l.read(i); err != nil {
				l.host.fail(err)
				return nil, raft.ErrCompacted // Raft panics at any other error
			}
		}
		if size += uint64(len(e.Data) + entryOverhead); size > maxSize && i > lo {
			break
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func (l *raftLog) read(i uint64) (*raftpb.Entry, error) {
	record, err := l.host.cfg.Engine.MemberRecords().Record(string(entryName(l.id, i)))
	if err != nil {
		return nil, err
	}
	return decodeEntry(record, i)
}

func decodeEntry(record []byte, index uint64) (*raftpb.Entry, error) {
	e := new(raftpb.Entry)
	if err := proto.Unmarshal(record, e); err != nil || e.GetIndex() != index {
		return nil, fmt.Errorf("%w: entry %d of a Raft log is missing or malformed", errs.ErrCorrupt, index)
	}
	return e, nil
}

// Snapshot only names one. The message that Raft makes of it is the cue to stream the data.
func (l *raftLog) Snapshot() (*raftpb.Snapshot, error) {
	term, err := l.Term(l.Applied)
	return &raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(l.Applied), Term: &term, ConfState: l.confState()}}, err
}

// append replaces whatever the log has from the first of the entries on.
func (l *raftLog) append(entries []*raftpb.Entry) {
	if len(entries) == 0 {
		return
	}
	for i := entries[len(entries)-1].GetIndex() + 1; i <= l.last(); i++ {
		l.host.stage(entryName(l.id, i), nil)
	}
	l.entries = l.entries[:entries[0].GetIndex()-l.Truncated-1]
	for _, e := range entries {
		record, err := proto.Marshal(e)
		l.host.fail(err)
		l.host.stage(entryName(l.id, e.GetIndex()), record)
		l.entries = appendEntry(l.entries, e)
	}
}

func (l *raftLog) evict(applied uint64) {
	for i := applied; i > l.Truncated && l.at(i).entry != nil; i-- {
		l.at(i).entry = nil
	}
}

// discard removes the entries up to an index. They go one by one, because every
// read of the engine pays for each deleted range that it holds in memory.
func (l *raftLog) discard(upTo uint64) {
	for i := l.Truncated + 1; i <= upTo; i++ {
		l.host.stage(entryName(l.id, i), nil)
	}
	term, _ := l.Term(upTo)
	l.entries = slices.Clone(l.entries[upTo-l.Truncated:])
	l.Truncated, l.TruncatedTerm = upTo, term
	l.move()
}

// truncateStep is the fewest entries worth letting go of at once.
const truncateStep = 32

// truncate lets go of the entries that every replica has. A follower takes its
// leader's word for that. A peer that is too far behind gets a snapshot instead.
func (g *group) truncate() {
	upTo, limit := min(g.Applied, g.mayTruncate), g.host.cfg.MaxLog
	if g.leading {
		upTo = g.Applied
		size := g.log.size()
		g.eachFollower(func(p region.Peer, has uint64) {
			if f := g.followers[p.ID]; f != nil && f.needsSnapshot {
				has = cmp.Or(f.sending, g.Applied)
			}
			if size < limit || size < 4*limit && g.host.cfg.Network.Alive(p.Node) {
				upTo = min(upTo, has)
			}
		})
	}
	if upTo > g.Truncated && (g.asleep || upTo-g.Truncated >= truncateStep || g.log.size() >= limit) {
		g.log.discard(upTo)
	}
}
