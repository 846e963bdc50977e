package shell

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

type state int

const (
	stateOpen state = iota
	// stateAborted is a transaction that the database ended. Its later statements
	// are skipped, since a script cannot know that they should not be sent.
	stateAborted
	stateEnded
)

const autocommitName = "autocommit"

// A txn is a named transaction, or that of one autocommit statement.
type txn struct {
	*perkv.Txn
	name   string
	state  state
	cancel context.CancelFunc
}

func (s *shell) begin(ctx context.Context, st statement) error {
	if t := s.txns[st.txn]; t != nil && t.state == stateOpen {
		return misusef("%s is already open: commit it, roll it back, or use another name", st.txn)
	}
	opts, err := s.options(st)
	if err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}
	ctx, cancel := s.jobContext(ctx)
	tx, err := s.db.Begin(ctx, opts...)
	if err != nil {
		cancel()
		return err
	}
	s.txns[st.txn] = &txn{Txn: tx, name: st.txn, cancel: cancel}
	if st.asOf == "" { // or else the timestamp is not its own
		s.names[tx.StartTS()] = st.txn
	}
	s.printf("began at %d", tx.StartTS())
	return nil
}

func (s *shell) options(st statement) ([]perkv.TxnOption, error) {
	opts := []perkv.TxnOption{perkv.WithIsolation(st.level)}
	if st.pessimistic {
		opts = append(opts, perkv.Pessimistic())
	}
	if st.asOf == "" {
		return opts, nil
	}
	if t := s.txns[st.asOf]; t != nil && t.CommitTS() != 0 {
		return append(opts, perkv.AsOf(t.CommitTS())), nil
	}
	ts, err := text.ParseTime(st.asOf, time.Now())
	if err != nil {
		return nil, misusef("as of %s: %w, or the name of a transaction that committed a write", text.Brief([]byte(st.asOf)), err)
	}
	return append(opts, perkv.AsOf(ts)), nil
}

func (s *shell) commit(t *txn) (string, error) {
	err := t.Commit()
	t.end(stateEnded)
	if err != nil {
		return "", err
	}
	if t.CommitTS() == 0 {
		return "committed, with nothing to write", nil
	}
	s.names[t.CommitTS()] = t.name
	return fmt.Sprintf("committed at %d", t.CommitTS()), nil
}

func (s *shell) rollback(t *txn) error {
	if j := s.waitingIn(t); j != nil {
		s.abandon(j)
		s.printf("gave up on %s", j.source)
	}
	err := t.Rollback()
	if t.end(stateEnded); err == nil {
		s.printf("rolled back")
	}
	return err
}

func (t *txn) end(how state) {
	t.state = how
	t.cancel()
}

// autocommit runs a statement in a transaction of its own and, if it meets a
// lock, again in one that waits for locks.
//
// Update would do much the same, but it may close a range to writers while it is
// suspended, and those would then wait where the hook does not see them.
func (s *shell) autocommit(ctx context.Context, st statement, source string) error {
	if err := s.open(); err != nil {
		return err
	}
	ctx, cancel := s.jobContext(ctx)
	t := &txn{name: autocommitName, cancel: cancel}
	attempt := func(level perkv.Isolation) (result string, err error) {
		if t.Txn, err = s.db.Begin(ctx, perkv.WithIsolation(level)); err != nil {
			return "", err
		}
		defer t.Rollback() //nolint:errcheck // the statement's own error matters more
		s.names[t.StartTS()] = t.name
		if result, err = s.apply(t.Txn, st); err != nil {
			return "", err
		}
		return result, t.Commit()
	}
	return s.start(t, source, func() (string, error) {
		defer cancel()
		result, err := attempt(perkv.Serializable)
		if errors.Is(err, perkv.ErrConflict) {
			return attempt(perkv.ReadCommitted)
		}
		return result, err
	})
}

func (s *shell) rollBackOpen() error {
	var failures error
	for _, name := range slices.Sorted(maps.Keys(s.txns)) {
		if t := s.txns[name]; t.state == stateOpen {
			failures = errors.Join(failures, t.Rollback())
			t.end(stateEnded)
			fmt.Fprintf(s.Err, "rolled back %s, which was still open\n", name)
		}
	}
	return failures
}
