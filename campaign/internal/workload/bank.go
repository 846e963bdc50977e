package workload

import (
	"fmt"
	"math/rand/v2"

	"github.com/perkv/perkv/campaign/internal/client"
	"github.com/perkv/perkv/campaign/internal/history"
)

// A bank moves money between accounts, which last for the whole run. Every
// snapshot must have them all, and the same total.
type bank struct{ accounts []string }

const (
	bankPrefix     = "bank/"
	openingBalance = 100
)

func beginBank(b *Books) (_ Workload, err error) {
	var w bank
	var opening []client.Op
	for i := range 16 {
		w.accounts = append(w.accounts, fmt.Sprintf("%s%02d", bankPrefix, i))
		opening = append(opening, client.Op{Verb: client.Put, Key: w.accounts[i], Value: client.Encode(openingBalance)})
	}
	if b.round == 0 {
		_, err = b.run(opening...)
	}
	return w, err
}

func (w bank) Key(rng *rand.Rand) string { return w.accounts[rng.IntN(len(w.accounts))] }

func (w bank) Step(s *Session) error {
	audit := scanOf(bankPrefix, s.Rand.IntN(2) == 0)
	switch s.Rand.IntN(6) {
	case 0:
		audit = client.Op{Verb: client.BatchGet, Keys: w.accounts}
	case 1:
	default:
		amount := 1 + s.Rand.Int64N(10)
		s.Run(s.improvise(client.Op{Verb: client.Add, Key: w.Key(s.Rand), N: -amount}, client.Op{Verb: client.Add, Key: w.Key(s.Rand), N: amount}))
		return nil
	}
	return w.check(s.Run(s.improvise(audit)))
}

func (w bank) check(audit client.Result) error {
	if audit.Outcome != history.Committed {
		return nil
	}
	var total int64
	for _, account := range audit.Rows[0] {
		total += client.Number(account.Value)
	}
	if n := len(w.accounts); len(audit.Rows[0]) != n || total != int64(n)*openingBalance {
		return fmt.Errorf("the bank has %d in %d accounts, and opened with %d in %d", total, len(audit.Rows[0]), n*openingBalance, n)
	}
	return nil
}

func (w bank) Finish(b *Books) error {
	audit, err := b.run(scanOf(bankPrefix, false))
	if err != nil {
		return err
	}
	return w.check(audit)
}
