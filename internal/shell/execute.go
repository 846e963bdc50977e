package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// execute runs a statement until it finishes or waits.
func (s *shell) execute(ctx context.Context, st statement, source string) error {
	switch t := s.txns[st.txn]; {
	case st.verb == verbExit:
		return errExit
	case st.verb == verbHelp:
		fmt.Fprint(s.out, Help)
		return nil
	case st.verb == verbHistory:
		return s.history(ctx, st.key)
	case st.verb == verbInspect:
		return s.inspect(ctx, st.key)
	case st.verb == verbBegin:
		return s.begin(ctx, st)
	case st.txn == "":
		return s.autocommit(ctx, st, source)
	case t == nil || t.state == stateEnded:
		return misusef("%s is not open: start it with \"%[1]s: begin\"", st.txn)
	case st.verb == verbRollback:
		return s.rollback(t)
	case t.state == stateAborted:
		s.printf("skipped: %s was rolled back", t.name)
		return nil
	case s.waitingIn(t) != nil:
		return misusef("%s is waiting for a lock: end the holder first, or give up with \"%[1]s: rollback\"", t.name)
	case st.verb == verbCommit:
		return s.start(t, source, func() (string, error) { return s.commit(t) })
	default:
		return s.start(t, source, func() (string, error) { return s.apply(t.Txn, st) })
	}
}

// apply runs a read or a write, and returns the last line of its result.
func (s *shell) apply(tx *perkv.Txn, st statement) (string, error) {
	switch st.verb {
	case verbGet:
		return get(tx.Get, st.key)
	case verbGetForUpdate:
		return get(tx.GetForUpdate, st.key)
	case verbGetForShare:
		return get(tx.GetForShare, st.key)
	case verbPut:
		return "ok", tx.Put(st.key, st.value)
	case verbInsert:
		return "ok", tx.Insert(st.key, st.value)
	case verbDelete:
		return "ok", tx.Delete(st.key)
	case verbDeleteRange:
		return "ok", tx.DeleteRange(st.scan.Range())
	default:
		return s.scan(tx, st.scan)
	}
}

func get(read func([]byte) ([]byte, error), key []byte) (string, error) {
	value, err := read(key)
	if errors.Is(err, perkv.ErrNotFound) {
		return text.Word(key) + " not found", nil
	}
	return showPair(key, value), err
}

func showPair(key, value []byte) string { return text.Word(key) + " = " + text.Word(value) }

func (s *shell) scan(tx *perkv.Txn, scan text.Scan) (string, error) {
	n := 0
	for pair, err := range scan.Pairs(tx) {
		if err != nil {
			return "", err
		}
		row := text.Word(pair.Key)
		if !scan.KeysOnly {
			row = showPair(pair.Key, pair.Value)
		}
		if _, err := fmt.Fprintln(s.out, row); err != nil {
			return "", err
		}
		n++
	}
	return count(n, "key"), nil
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("(%d %s)", n, noun)
}

func (s *shell) history(ctx context.Context, key []byte) error {
	if err := s.open(); err != nil {
		return err
	}
	n := 0
	for v, err := range s.db.History(ctx, key) {
		if err != nil {
			return err
		}
		change := "delete"
		if !v.Deleted {
			change = "put " + text.Word(v.Value)
		}
		if _, err := fmt.Fprintf(s.out, "%d (%s) %s\n", v.CommitTS, cmp.Or(s.names[v.CommitTS], text.Time(v.CommitTS)), change); err != nil {
			return err
		}
		n++
	}
	fmt.Fprintln(s.out, count(n, "version"))
	return nil
}

func (s *shell) inspect(ctx context.Context, key []byte) error {
	if err := s.open(); err != nil {
		return err
	}
	records, err := s.db.Inspect(ctx, key)
	if err == nil {
		fmt.Fprint(s.out, text.Records(records, s.names))
	}
	return err
}
