//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	etcd "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// etcdArg, as the first argument, makes this program a node of etcd.
const etcdArg = "serve-etcd"

func serveEtcdIfAsked() {
	if len(os.Args) != 6 || os.Args[1] != etcdArg {
		return
	}
	dir, clients, peers := os.Args[2], []url.URL{{Scheme: "http", Host: os.Args[3]}}, []url.URL{{Scheme: "http", Host: os.Args[4]}}
	cfg := embed.NewConfig()
	cfg.Dir, cfg.Name, cfg.InitialCluster, cfg.LogLevel = dir, filepath.Base(dir), os.Args[5], "error"
	cfg.ListenClientUrls, cfg.AdvertiseClientUrls, cfg.ListenPeerUrls, cfg.AdvertisePeerUrls = clients, clients, peers, peers
	node, err := embed.StartEtcd(cfg)
	if err == nil {
		err = <-node.Err()
	}
	log.Fatal(err)
}

// startEtcd leaves only the leader's address in the cluster, since the others would forward to it.
func startEtcd(ctx context.Context, c *cluster, dir string) error {
	self, errSelf := os.Executable()
	addrs, err := freeAddrs(2 * *nodesFlag)
	if err = errors.Join(errSelf, err); err != nil {
		return err
	}
	clients, peers := addrs[:*nodesFlag], addrs[*nodesFlag:]
	var members []string
	for i, addr := range peers {
		members = append(members, fmt.Sprintf("etcd%d=http://%s", i, addr))
	}
	for i := range peers {
		own := filepath.Join(dir, fmt.Sprint("etcd", i))
		if err := c.start(exec.Command(self, etcdArg, own, clients[i], peers[i], strings.Join(members, ",")), own); err != nil {
			return err
		}
	}
	probe, err := etcd.New(etcd.Config{Endpoints: clients, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer probe.Close()
	return c.await(func() error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		for _, addr := range clients {
			if status, err := probe.Status(ctx, addr); err == nil && status.Leader == status.Header.MemberId {
				c.addrs = []string{addr}
				return nil
			}
		}
		return errors.New("there is no leader")
	})
}

type etcdClient struct {
	*etcd.Client
	ctx context.Context
}

func dialEtcd(ctx context.Context, addrs []string) (client, error) {
	c, err := etcd.New(etcd.Config{Endpoints: addrs, Logger: zap.NewNop()})
	return etcdClient{c, ctx}, err
}

func (c etcdClient) close() error { return c.Close() }

func (c etcdClient) put(keys [][]byte, value func() []byte) error {
	puts := make([]etcd.Op, len(keys))
	for i, key := range keys {
		puts[i] = etcd.OpPut(string(key), string(value()))
	}
	_, err := c.Txn(c.ctx).Then(puts...).Commit()
	return err
}

func (c etcdClient) getMany(keys [][]byte, visit func([]byte)) error {
	gets := make([]etcd.Op, len(keys))
	for i, key := range keys {
		gets[i] = etcd.OpGet(string(key))
	}
	resp, err := c.Txn(c.ctx).Then(gets...).Commit()
	if err != nil {
		return err
	}
	for _, one := range resp.Responses {
		for _, kv := range one.GetResponseRange().Kvs {
			visit(kv.Value)
		}
	}
	return nil
}

func (c etcdClient) get(key []byte, visit func([]byte)) error { return c.read(key, visit) }

// scan leaves the order to its caller: etcd would read forwards and then sort.
func (c etcdClient) scan(q query, visit func([]byte)) error {
	opts := []etcd.OpOption{etcd.WithRange(string(q.end))}
	if q.keysOnly {
		opts = append(opts, etcd.WithKeysOnly())
	}
	return c.read(q.start, visit, opts...)
}

func (c etcdClient) read(key []byte, visit func([]byte), opts ...etcd.OpOption) error {
	resp, err := c.Get(c.ctx, string(key), opts...)
	if err != nil {
		return err
	}
	for _, kv := range resp.Kvs {
		visit(kv.Value)
	}
	return nil
}

// transfer reads without a quorum, since the write checks what was read. A write
// that fails brings the values for the next try.
func (c etcdClient) transfer(fromKey, toKey []byte, _ commitStyle) error {
	from, to := string(fromKey), string(toKey)
	reads := []etcd.Op{etcd.OpGet(from, etcd.WithSerializable()), etcd.OpGet(to, etcd.WithSerializable())}
	resp, err := c.Txn(c.ctx).Then(reads...).Commit()
	for err == nil {
		a, b := resp.Responses[0].GetResponseRange().Kvs[0], resp.Responses[1].GetResponseRange().Kvs[0]
		if err := move(a.Value, b.Value); err != nil {
			return err
		}
		resp, err = c.Txn(c.ctx).
			If(etcd.Compare(etcd.ModRevision(from), "=", a.ModRevision), etcd.Compare(etcd.ModRevision(to), "=", b.ModRevision)).
			Then(etcd.OpPut(from, string(a.Value)), etcd.OpPut(to, string(b.Value))).
			Else(reads...).Commit()
		if err == nil && resp.Succeeded {
			return nil
		}
	}
	return err
}
