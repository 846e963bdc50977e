//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/tikv/client-go/v2/config"
	"golang.org/x/sync/errgroup"

	"github.com/perkv/perkv/bench/internal/meter"
)

// A lab has the servers, and the clients that are measured.
type lab struct {
	dir         string
	etcd, perkv cluster
	subjects    map[string]*subject
}

// A subject is a client with the servers behind it.
type subject struct {
	client
	servers *cluster
	// settings are those of client-go, which it keeps per process and remote.Dial changes.
	settings *config.Config
}

// A result is one measurement. CPU time is in microseconds for each operation.
type result struct {
	meter.Run
	serverCPU, clientCPU float64
}

func (l *lab) open(ctx context.Context, names []string) error {
	for _, name := range names {
		servers, start, dial := &l.perkv, startPerkv, dialRemote
		switch name {
		case "etcd":
			servers, start, dial = &l.etcd, startEtcd, dialEtcd
		case "client-go":
			dial = dialTiKV
		}
		fresh := len(servers.nodes) == 0
		if fresh {
			if err := start(ctx, servers, l.dir); err != nil {
				return fmt.Errorf("start the servers for %s: %w", name, err)
			}
		}
		config.StoreGlobalConfig(new(config.DefaultConfig()))
		c, err := dial(ctx, servers.addrs)
		if err != nil {
			return fmt.Errorf("connect %s: %w", name, err)
		}
		if l.subjects[name] = (&subject{c, servers, config.GetGlobalConfig()}); fresh {
			if err := load(c); err != nil {
				return fmt.Errorf("load through %s: %w", name, err)
			}
		}
	}
	return nil
}

// load writes every account and reads it once, so that no row starts cold.
func load(c client) error {
	const batch = 125 // etcd allows 128
	keys := make([][]byte, 2*half())
	for i := range keys {
		keys[i] = key(i)
	}
	var loading errgroup.Group
	loading.SetLimit(8)
	for some := range slices.Chunk(keys, batch) {
		loading.Go(func() error { return errors.Join(c.put(some, newAccount), c.getMany(some, func([]byte) {})) })
	}
	return loading.Wait()
}

// audit checks that the transfers have neither made nor lost anything.
func (l *lab) audit() error {
	for name, s := range l.subjects {
		if sum, err := sumOf(s, 0, 2*half()); err != nil || sum != 0 {
			return errors.Join(fmt.Errorf("through %s, the balances add up to %d", name, sum), err)
		}
	}
	return nil
}

func (l *lab) close() (err error) {
	for _, s := range l.subjects {
		err = errors.Join(err, s.close())
	}
	l.etcd.stop()
	l.perkv.stop()
	return err
}

// measure has the clients take turns at a row.
func (l *lab) measure(r *row) (map[string][]result, error) {
	results := map[string][]result{}
	for range *roundsFlag {
		for _, name := range columns {
			if s := l.subjects[name]; s != nil {
				res, err := s.measure(r)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", name, err)
				}
				results[name] = append(results[name], res)
			}
		}
	}
	return results, nil
}

func (s *subject) measure(r *row) (res result, err error) {
	newOp := func() meter.Op { return r.newOp(s.client) }
	config.StoreGlobalConfig(s.settings)
	syscall.Sync() // or these servers would wait for the others' dirty pages
	if _, err := meter.Drive(r.clients, *timeFlag/4, 1, newOp); err != nil {
		return res, err
	}
	servers, client := s.servers.cpu(), cpuTime(os.Getpid())
	res.Run, err = meter.Drive(r.clients, *timeFlag, 1, newOp)
	client = cpuTime(os.Getpid()) - client
	s.servers.settle()
	servers = s.servers.cpu() - servers
	each := func(total time.Duration) float64 { return float64(total.Microseconds()) / float64(res.Total) }
	res.serverCPU, res.clientCPU = each(servers), each(client)
	return res, err
}
