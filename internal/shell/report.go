package shell

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// report prints the outcome of a finished job, or returns its failure.
func (s *shell) report(j *job) error {
	if j.err == nil {
		s.printf("%s", j.result)
		return nil
	}
	t := j.txn
	aborted := t.Txn != nil && t.hasEnded()
	if aborted {
		t.end(stateAborted)
	}
	outcome, expected := s.outcome(j.err)
	if !expected {
		return j.err
	}
	if s.printf("%s", outcome); aborted && t.name != autocommitName {
		s.printf("%s was rolled back", t.name)
	}
	return nil
}

// hasEnded asks the transaction itself, with a read of nothing, because one
// error, such as an insert's, may or may not have ended it.
func (t *txn) hasEnded() bool {
	_, err := t.BatchGet(nil)
	return err != nil
}

// outcome describes the errors that are a transaction's ordinary lot.
func (s *shell) outcome(err error) (description string, expected bool) {
	if e, ok := errors.AsType[*perkv.ConflictError](err); ok {
		other := cmp.Or(s.names[e.OtherStartTS], s.names[e.OtherCommitTS])
		if other == "" {
			return e.Error(), true
		}
		// Only the message has the reason. The key is matched so that it stays whole.
		key := fmt.Sprintf("key %q", e.Key)
		return strings.NewReplacer(
			key, text.Word(e.Key), fmt.Sprintf("transaction %d", e.OtherStartTS), other, "another transaction", other,
		).Replace(e.Error()), true
	}
	if e, ok := errors.AsType[*perkv.DeadlockError](err); ok {
		links := make([]string, len(e.Chain))
		for i, w := range e.Chain {
			links[i] = fmt.Sprintf("%s waits for %s on %s", s.name(w.Txn), s.name(w.Holder), text.Word(w.Key))
		}
		return "deadlock: " + strings.Join(links, ", "), true
	}
	if e, ok := errors.AsType[*perkv.KeyExistsError](err); ok {
		return text.Word(e.Key) + " already exists", true
	}
	return "", false
}

func (s *shell) name(startTS perkv.Timestamp) string {
	return cmp.Or(s.names[startTS], fmt.Sprintf("transaction %d", startTS))
}
