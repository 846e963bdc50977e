package store_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/mvcc"
	"github.com/perkv/perkv/internal/span"
	"github.com/perkv/perkv/internal/store"
)

// A repetition says what sending a command twice must do.
type repetition int

const (
	never repetition = iota // do not try
	sameRecords
	sameAnswer // and the same records
)

type command struct {
	run    func(*script, args) (string, error)
	repeat repetition
}

var commands = map[string]command{
	"prewrite":     {(*script).prewrite, sameAnswer},
	"write":        {(*script).write, sameAnswer},
	"commit":       {(*script).commit, sameRecords},
	"rollback":     {(*script).rollback, sameAnswer},
	"cleanup":      {(*script).cleanup, sameAnswer},
	"status":       {(*script).status, sameRecords},
	"secondaries":  {(*script).secondaries, sameAnswer},
	"heartbeat":    {(*script).heartbeat, sameAnswer},
	"resolve":      {(*script).resolve, sameAnswer},
	"lock":         {(*script).lock, sameAnswer},
	"wait":         {(*script).wait, never},
	"unlock":       {(*script).unlock, sameAnswer},
	"get":          {(*script).get, sameAnswer},
	"batch-get":    {(*script).batchGet, sameAnswer},
	"scan":         {(*script).scan, sameAnswer},
	"read-flushed": {(*script).readFlushed, sameAnswer},
	"scan-locks":   {(*script).scanLocks, sameAnswer},
	"collect":      {(*script).collect, never},
	"reload":       {func(s *script, a args) (string, error) { return "", s.reload(a.span()) }, never},
	"restart":      {func(s *script, _ args) (string, error) { s.restart(); return "", nil }, never},
	"sleep":        {func(_ *script, a args) (string, error) { time.Sleep(a.duration("for")); return "", nil }, never},
}

var ops = map[string]mvcc.Op{
	"put": mvcc.OpPut, "delete": mvcc.OpDelete, "lock": mvcc.OpLock, "insert": mvcc.OpInsert,
	"check-not-exists": mvcc.OpCheckNotExists, "shared-lock": mvcc.OpSharedLock,
}

// mutation reads a line of the form "OP KEY[=VALUE] [ARGUMENT...]".
func (s *script) mutation(line string) mvcc.Mutation {
	name, list, err := datadriven.ParseLine(line)
	must(s.t, err)
	op, ok := ops[name]
	if !ok {
		s.t.Fatalf("unknown mutation %q", line)
	}
	a := newArgs(s, list[1:], "")
	defer a.checkAllUsed()
	a.unused["key"], a.unused["value"] = []string{list[0].Key}, list[0].Vals
	return mvcc.Mutation{
		Op: op, Key: a.key(), Value: a.value(), LockedAt: a.ts("locked-at"),
		Guard:     choice[mvcc.Guard](a, "guard", "", "locked", "lazy"),
		Assertion: choice[mvcc.Assertion](a, "assert", "", "exists", "absent"),
	}
}

// primary defaults to the request's first key.
func (a args) primary(first []byte) []byte { return []byte(cmp.Or(a.text("primary"), string(first))) }

func (s *script) prewriteRequest(a args) *mvcc.PrewriteRequest {
	req := &mvcc.PrewriteRequest{
		StartTS: a.ts("start"), ForUpdateTS: a.ts("for-update"), TTL: a.number("ttl"), TxnSize: a.number("size"),
		Source: a.number("source"), MinCommitTS: a.ts("min-commit"), MaxCommitTS: a.ts("max-commit"),
		Async: a.flag("async"), Secondaries: keys(a.list("secondaries")...), OnePhase: a.flag("one-phase"),
		Generation: a.number("generation"), SkipConflictCheck: a.flag("skip-conflict-check"), Retry: a.flag("retry"),
		AssertionLevel: choice[mvcc.AssertionLevel](a, "assertions", "", "fast", "strict"),
	}
	for line := range strings.Lines(a.input) {
		req.Mutations = append(req.Mutations, s.mutation(line))
	}
	req.Primary = a.primary(req.Mutations[0].Key)
	return req
}

func (s *script) prewrite(a args) (string, error) {
	result, err := s.Prewrite(s.t.Context(), s.prewriteRequest(a))
	return fields("min-commit", result.MinCommitTS, "committed", result.CommitTS), err
}

// write is a prewrite and its commit.
func (s *script) write(a args) (string, error) {
	req, commitTS := s.prewriteRequest(a), a.ts("commit")
	if _, err := s.Prewrite(s.t.Context(), req); err != nil {
		return "", err
	}
	var written [][]byte
	for _, m := range req.Mutations {
		written = append(written, m.Key)
	}
	return "", s.Commit(s.t.Context(), written, req.StartTS, commitTS)
}

func (s *script) commit(a args) (string, error) {
	return "", s.Commit(s.t.Context(), a.keys(), a.ts("start"), a.ts("commit"))
}

func (s *script) rollback(a args) (string, error) {
	return "", s.Rollback(s.t.Context(), a.keys(), a.ts("start"))
}

func (s *script) cleanup(a args) (string, error) {
	return "", s.Cleanup(s.t.Context(), a.key(), a.ts("start"), a.ts("now"))
}

func (s *script) status(a args) (string, error) {
	status, err := s.CheckStatus(s.t.Context(), &mvcc.StatusRequest{
		Primary: a.key(), StartTS: a.ts("start"), CallerTS: a.ts("caller"), Now: a.ts("now"),
		RollbackIfMissing: a.flag("rollback-if-missing"), ForceSync: a.flag("force-sync"),
		ForPessimisticLock: a.flag("for-pessimistic-lock"), VerifyPrimary: a.flag("verify-primary"),
	})
	return formatStatus(&status), err
}

func (s *script) secondaries(a args) (string, error) {
	state, err := s.CheckSecondaries(s.t.Context(), a.keys(), a.ts("start"))
	outcome := "only the primary can decide"
	if commitTS, decided := state.Outcome(); decided {
		outcome = cmp.Or(fields("committed", commitTS), "rolled back")
	}
	return outcome + formatLocks(state.Locks), err
}

func (s *script) heartbeat(a args) (string, error) {
	ttl, err := s.Heartbeat(s.t.Context(), &mvcc.HeartbeatRequest{
		Primary: a.key(), StartTS: a.ts("start"), TTL: a.number("ttl"), MinCommitTS: a.ts("min-commit"),
	})
	return fields("ttl", ttl), err
}

// resolve takes a list of start timestamps and a list of their outcomes.
func (s *script) resolve(a args) (string, error) {
	outcomes, commits := mvcc.Outcomes{}, a.timestamps("commit")
	for i, startTS := range a.timestamps("start") {
		outcomes[startTS] = commits[i]
	}
	return "", s.Resolve(s.t.Context(), a.span(), outcomes)
}

// lockRequest defaults the for-update timestamp to the start timestamp.
func (a args) lockRequest() *store.LockRequest {
	req := &store.LockRequest{LockRequest: mvcc.LockRequest{
		StartTS: a.ts("start"), TTL: a.number("ttl"), MinCommitTS: a.ts("min-commit"), Force: a.flag("force"),
		ReturnValues: a.flag("values"), CheckExistence: a.flag("existence"), OnlyIfExists: a.flag("only-if-exists"),
	}}
	shared, mustNotExist := a.flag("shared"), a.flag("must-not-exist")
	for _, key := range a.keys() {
		req.Keys = append(req.Keys, mvcc.LockKey{Key: key, Shared: shared, MustNotExist: mustNotExist})
	}
	req.Primary, req.ForUpdateTS = a.primary(req.Keys[0].Key), cmp.Or(a.ts("for-update"), req.StartTS)
	return req
}

func (s *script) lock(a args) (string, error) {
	req := a.lockRequest()
	results, err := s.Lock(s.t.Context(), req)
	return formatLockResults(req, results), err
}

// wait is a lock request that may queue. Its answer is then printed by the
// command that ends the wait.
func (s *script) wait(a args) (string, error) {
	req := a.lockRequest()
	req.Wait = cmp.Or(a.duration("timeout"), store.Forever)
	answer := make(chan string, 1)
	go func() {
		results, err := s.Lock(s.t.Context(), req)
		answer <- fmt.Sprintf("%d is told: %s", req.StartTS, formatAnswer(formatLockResults(req, results), err))
	}()
	if synctest.Wait(); len(answer) > 0 {
		return <-answer, nil
	}
	s.waiting = append(s.waiting, answer)
	return "waiting", nil
}

// unlock takes keys, or else a span.
func (s *script) unlock(a args) (string, error) {
	startTS := a.ts("start")
	forUpdateTS := cmp.Or(a.ts("for-update"), startTS)
	if keys := a.keys(); len(keys) > 0 {
		return "", s.Unlock(s.t.Context(), keys, startTS, forUpdateTS)
	}
	return "", s.UnlockSpan(s.t.Context(), a.span(), startTS, forUpdateTS)
}

func (a args) read() mvcc.Read {
	return mvcc.Read{
		TS: a.ts("ts"), NeedCommitTS: a.flag("need-commit-ts"),
		Isolation: choice[mvcc.Isolation](a, "isolation", "", "read-committed", "check-ts"),
		Judge:     &mvcc.Verdicts{Invisible: a.timestamps("invisible"), Visible: a.timestamps("visible")},
	}
}

func (s *script) get(a args) (string, error) {
	r, key := a.read(), a.key()
	value, err := s.Get(s.t.Context(), r, key)
	return formatRows([]mvcc.Row{{Key: key, Value: value}}, r.NeedCommitTS), err
}

func (s *script) batchGet(a args) (string, error) {
	r := a.read()
	rows, _, err := s.BatchGet(s.t.Context(), r, a.keys())
	return formatRows(rows, r.NeedCommitTS), err
}

func (a args) limit() int {
	if limit := a.timestamps("limit"); limit != nil {
		return int(limit[0])
	}
	return 100
}

func (s *script) scan(a args) (string, error) {
	req := &mvcc.ScanRequest{
		Read: a.read(), Span: a.span(), Reverse: a.flag("reverse"), KeysOnly: a.flag("keys-only"),
		Limit: a.limit(), MaxBytes: int(a.number("max-bytes")), SampleStep: int(a.number("sample")),
	}
	page, err := s.Scan(s.t.Context(), req)
	return formatPage(page, req.NeedCommitTS), err
}

func (s *script) readFlushed(a args) (string, error) {
	page, err := s.ReadFlushed(s.t.Context(), &store.FlushedRequest{
		StartTS: a.ts("start"), Span: a.span(), Reverse: a.flag("reverse"), Limit: a.limit(),
	})
	return formatPage(page, false), err
}

func (s *script) scanLocks(a args) (string, error) {
	locks, err := s.ScanLocks(s.t.Context(), a.span(), a.ts("ts"), int(a.number("limit")))
	return fmt.Sprintf("%d found", len(locks)) + formatLocks(locks), err
}

// collect deletes write records behind the store's back, as a replica's garbage
// collector might have.
func (s *script) collect(a args) (string, error) {
	key := a.key()
	var mods []codec.Mod
	for _, ts := range a.timestamps("ts") {
		mods = append(mods, codec.Mod{Family: codec.FamilyWrite, Delete: true, Key: key, TS: ts})
	}
	return "", cmp.Or(s.engine.Write(mods), s.reload(span.Point(key)))
}
