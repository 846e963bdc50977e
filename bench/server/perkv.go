//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/remote"
)

// buildPerkv builds in perkv's own module, so with the versions that users get.
func buildPerkv(dir string) (string, error) {
	if *perkvFlag != "" {
		return *perkvFlag, nil
	}
	source, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/perkv/perkv").Output()
	if err != nil {
		return "", fmt.Errorf("find perkv's source (run from bench/, or give -perkv): %w", err)
	}
	binary, err := filepath.Abs(filepath.Join(dir, "perkv"))
	if err != nil {
		return "", err
	}
	if output, err := exec.Command("go", "build", "-C", strings.TrimSpace(string(source)), "-o", binary, "./cmd/perkv").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build perkv: %w: %s", err, output)
	}
	return binary, nil
}

// startPerkv also cuts the accounts into two regions.
func startPerkv(ctx context.Context, c *cluster, dir string) error {
	f, err := newFleet(c, dir, *nodesFlag)
	if err != nil {
		return err
	}
	return splitEvenly(ctx, f, 2)
}

type remoteClient struct {
	db  *perkv.DB
	ctx context.Context
}

func dialRemote(ctx context.Context, addrs []string) (client, error) {
	db, err := remote.Dial(ctx, addrs, nil)
	return remoteClient{db, ctx}, err
}

func (c remoteClient) close() error { return c.db.Close() }

func (c remoteClient) put(keys [][]byte, value func() []byte) error {
	return c.db.Update(c.ctx, func(tx *perkv.Txn) (err error) {
		for _, key := range keys {
			err = errors.Join(err, tx.Put(key, value()))
		}
		return err
	})
}

func (c remoteClient) getMany(keys [][]byte, visit func([]byte)) error {
	return c.db.View(c.ctx, func(tx *perkv.Txn) error {
		values, err := tx.BatchGet(keys)
		for _, value := range values {
			visit(value)
		}
		return err
	})
}

func (c remoteClient) get(key []byte, visit func([]byte)) error {
	return c.db.View(c.ctx, func(tx *perkv.Txn) error {
		value, err := tx.Get(key)
		if err == nil {
			visit(value)
		} else if errors.Is(err, perkv.ErrNotFound) {
			return nil
		}
		return err
	})
}

func (c remoteClient) scan(q query, visit func([]byte)) error {
	return c.db.View(c.ctx, func(tx *perkv.Txn) error {
		for p, err := range tx.Scan(perkv.Range{Start: q.start, End: q.end, Reverse: q.reverse, KeysOnly: q.keysOnly}) {
			if err != nil {
				return err
			}
			visit(p.Value)
		}
		return nil
	})
}

// transfer gets two phases by reading a third account, which has to be validated between them.
func (c remoteClient) transfer(from, to []byte, how commitStyle) error {
	if how == pessimistic {
		return c.transferLocked(from, to)
	}
	keys := [][]byte{from, to}
	if how == twoPhase {
		third, _ := apart()
		keys = append(keys, key(third))
	}
	return c.db.Update(c.ctx, func(tx *perkv.Txn) error {
		values, err := tx.BatchGet(keys)
		if err != nil {
			return err
		}
		a, b := values[string(from)], values[string(to)]
		return errors.Join(move(a, b), tx.Put(from, a), tx.Put(to, b))
	})
}

func (c remoteClient) transferLocked(from, to []byte) error {
	return c.db.Update(c.ctx, func(tx *perkv.Txn) error {
		a, errFrom := tx.GetForUpdate(from)
		b, errTo := tx.GetForUpdate(to)
		if err := errors.Join(errFrom, errTo); err != nil {
			return err
		}
		return errors.Join(move(a, b), tx.Put(from, a), tx.Put(to, b))
	})
}
