package workload

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// play runs three rounds, and lets someone meddle with the database in the last.
func play(t *testing.T, kind Kind, meddle func(*perkv.Txn) error) error {
	db, err := perkv.Open("", &perkv.Options{InMemory: true, MemoryLimit: client.Memory})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	s := &Session{Rand: rand.New(rand.NewPCG(1, 1)), Run: func(p *client.Plan) client.Result {
		p.Timeout *= 100
		return client.DB{DB: db}.Run(p)
	}}
	books := &Books{Insist: func(p *client.Plan) (r client.Result, err error) {
		if r = s.Run(p); r.Outcome != history.Committed {
			err = errors.New(r.Err)
		}
		return r, err
	}}
	for round := range 3 {
		w, err := kind.Begin(books)
		for i := 0; i < 40 && err == nil; i++ {
			err = w.Step(s)
		}
		if err == nil && round == 2 {
			if err := db.Update(context.Background(), meddle); err != nil {
				t.Fatal(err)
			}
		}
		if err = cmp.Or(err, w.Finish(books), books.EndRound()); err != nil {
			return err
		}
	}
	return nil
}

func TestMeddlingIsNoticed(t *testing.T) {
	erase := func(prefix string) func(*perkv.Txn) error {
		return func(tx *perkv.Txn) error { return tx.DeleteRange(perkv.Prefix([]byte(prefix))) }
	}
	put := func(keys ...string) func(*perkv.Txn) error {
		return func(tx *perkv.Txn) (err error) {
			for _, key := range keys {
				err = cmp.Or(err, tx.Put([]byte(key), bytes.Repeat([]byte{0xFF}, 4)))
			}
			return err
		}
	}
	kinds := map[string]Kind{}
	for _, kind := range Kinds {
		if kinds[kind.Name] = kind; play(t, kind, put()) != nil {
			t.Errorf("%s fails by itself: %v", kind.Name, play(t, kind, put()))
		}
	}
	for _, c := range []struct {
		kind, want string
		meddle     func(*perkv.Txn) error
	}{
		{"list-append", "dependency cycle", erase("round/000002/")},
		{"list-append", "keys are gone", erase("round/000001/list/a")},
		{"list-append", "was left as", put("round/000001/list/b/00000")},
		{"list-append", "was deleted", put("round/000000/list/a/00000")},
		{"register", "not linearizable", erase("round/000002/")},
		{"bank", "the bank has", put("bank/03")},
		{"write-skew", "0 on duty", erase("skew/")},
		{"phantom", "on duty", put("phantom/0", "phantom/1", "phantom/2")},
	} {
		if err := play(t, kinds[c.kind], c.meddle); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.kind, err, c.want)
		}
	}
}
