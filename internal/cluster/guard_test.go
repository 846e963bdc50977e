package cluster_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/backend"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/server"
	"github.com/perkv/perkv/internal/servertest"
)

func onDisk(dir string, join ...string) server.Config {
	return server.Config{Node: node.Config{Dir: dir, MemoryLimit: 32 << 20}, Listen: "127.0.0.1:0", Join: join, Tuning: cluster.Tuning{Tick: tick}}
}

func libraryDir(t *testing.T, key string) string {
	dir := t.TempDir()
	db, err := perkv.Open(dir, nil)
	noErr(t, err)
	noErr(t, db.Update(t.Context(), func(tx *perkv.Txn) error { return tx.Put([]byte(key), []byte("v")) }))
	noErr(t, db.Close())
	return dir
}

// listing describes a directory closely enough to show any change.
func listing(t *testing.T, dir string) (text string) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return "absent"
	}
	noErr(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		noErr(t, err)
		text += fmt.Sprintln(entry.Name(), info.Size(), info.ModTime())
	}
	return text
}

func wantRefused(t *testing.T, cfg server.Config, words string) {
	t.Helper()
	before := listing(t, cfg.Node.Dir)
	s, err := server.Start(t.Context(), cfg)
	if err == nil {
		noErr(t, s.Close())
	}
	if wantErr(t, err, words); listing(t, cfg.Node.Dir) != before {
		t.Errorf("the refusal changed the directory from\n%s\nto\n%s", before, listing(t, cfg.Node.Dir))
	}
}

func awaitReplicas(t *testing.T, db *perkv.DB, n int) {
	t.Helper()
	servertest.Await(t, "replicas", func() error {
		s, err := db.Status(t.Context())
		if err == nil && s.MinReplicas != n {
			err = fmt.Errorf("%+v", s.Nodes)
		}
		return err
	})
}

func TestRefusedJoinLeavesALoneNodeAlone(t *testing.T) {
	t.Parallel()
	first := servertest.Start(t, onDisk(libraryDir(t, "k")))
	wantRefused(t, onDisk(libraryDir(t, "other"), first.Addr), "holds data of its own")
	first.Stop()
	db, err := perkv.Open(first.Config.Node.Dir, nil)
	noErr(t, err)
	noErr(t, db.Close())
}

func TestLibraryDirectoryGrowsIntoAClusterAndCanBeTakenOut(t *testing.T) {
	t.Parallel()
	first := servertest.Start(t, onDisk(libraryDir(t, "k")))
	second := servertest.Start(t, onDisk(t.TempDir(), first.Addr))
	r := &rig{T: t}
	db := first.Dial(nil)
	awaitReplicas(t, db, 2)
	r.put(db, "later=v")
	noErr(t, db.Close())
	first.Stop()
	second.Stop()

	dir := second.Config.Node.Dir
	for _, readOnly := range []bool{true, false} {
		before := listing(t, dir)
		if _, err := perkv.Open(dir, &perkv.Options{ReadOnly: readOnly}); !errors.Is(err, perkv.ErrClusterMember) || listing(t, dir) != before {
			t.Fatalf("Open of one replica gave %v, and left\n%s\nof\n%s", err, listing(t, dir), before)
		}
	}
	noErr(t, cluster.Detach(second.Config.Node))
	wantErr(t, cluster.Detach(second.Config.Node), "not a node of a cluster")
	db, err := perkv.Open(dir, nil)
	noErr(t, err)
	defer db.Close()
	r.put(db, "k=new")
	r.wantContents(db, "k=new", "later=v")
}

func TestNodeOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, 2, cluster.Tuning{})
	other := servertest.Start(t, onDisk(t.TempDir()))
	stranger := servertest.Start(t, onDisk(t.TempDir(), other.Addr))
	stranger.Stop()
	cfg := onDisk(stranger.Config.Node.Dir, r.Nodes[1].Addr)
	cfg.Tick = servertest.Patience // a member does not wait long for an answer before it starts
	wantRefused(t, cfg, "cannot be part of cluster")
	if s := r.AwaitReplicas(2); len(s.Nodes) != 2 {
		t.Errorf("the cluster has %+v", s.Nodes)
	}
}

func TestWipedNodeMustBeRemovedBeforeItJoinsAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	db, wiped := r.dial(), r.Nodes[2]
	r.put(db, "k=v")
	wiped.CutPower()
	cfg := onDisk(filepath.Join(t.TempDir(), "new"), r.Nodes[1].Addr)
	cfg.Advertise = wiped.Addr
	wantRefused(t, cfg, "perkv node remove 3")

	r.remove(db, 3)
	cfg.Listen = wiped.Addr
	wiped.Config = cfg
	wiped.Restart()
	defer wiped.Stop() // before its directory goes
	if s := r.AwaitReplicas(3); s.Nodes[2].ID != 4 {
		t.Errorf("it came back as %+v", s.Nodes[2])
	}
	r.wantContents(db, "k=v")
}

// wantKept requires that a removal is refused. On a busy machine nodes miss each
// other now and then, so the first refusals may give another reason.
func (r *rig) wantKept(db *perkv.DB, id uint64, words string) {
	r.Helper()
	r.await("a refusal with "+words, func() error {
		err := db.RemoveNode(r.Context(), id)
		if err == nil {
			r.Fatalf("node %d was removed", id)
		} else if strings.Contains(err.Error(), words) {
			return nil
		}
		return err
	})
}

func TestRemovalThatWouldLoseAQuorumIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	db := r.dial()
	r.Nodes[2].CutPower()
	for _, n := range r.Nodes[:2] {
		r.await("the node to be missed", func() error {
			if s, _ := n.StatusOver(nil); len(s.Nodes) != 3 || s.Nodes[2].Up || s.MinReplicas != 2 {
				return fmt.Errorf("%+v", s.Nodes)
			}
			return nil
		})
	}
	r.wantKept(db, 2, "that are up would stay")
	r.wantKept(db, 9, "no node 9")
	r.AwaitStatus("nothing changed", func(s backend.Status) bool { return len(s.Nodes) == 3 && !s.Nodes[1].Leaving })

	r.remove(db, 3)
	r.remove(db, 2)
	r.wantKept(db, 1, "the last one")
	r.put(db, "k=v")
}

func TestOnlyANodeCertificateCanJoin(t *testing.T) {
	t.Parallel()
	certs := servertest.NewCerts(t)
	secure := func(join ...string) server.Config {
		cfg := onDisk(filepath.Join(t.TempDir(), "data"), join...)
		cfg.TLS = certs.Node
		return cfg
	}
	first := servertest.Start(t, secure())
	cfg := secure(first.Addr)
	cfg.TLS = certs.Server
	wantRefused(t, cfg, "OU=perkv-node")

	second := servertest.Start(t, secure(first.Addr))
	servertest.Await(t, "two replicas", func() error {
		s, err := second.StatusOver(certs.Client)
		if err == nil && (s.MinReplicas != 2 || !s.Nodes[0].Up) {
			err = fmt.Errorf("%+v", s.Nodes)
		}
		return err
	})
	// The other end checks too, on a connection that a client may make.
	for _, s := range []*servertest.Server{first, second} {
		wantErr(t, cluster.JoinWith(t.Context(), s.Addr, certs.Client), "OU=perkv-node")
	}
}

func TestWipedNodeStartedAloneStops(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	wiped := r.Nodes[0]
	wiped.CutPower()
	wiped.Config = onDisk(t.TempDir())
	wiped.Config.Listen = wiped.Addr
	wiped.Restart()
	defer wiped.Stop() // before its directory goes
	r.await("it to stop", func() error {
		if wiped.Healthy().Err() == nil {
			return errors.New("it serves an empty database")
		}
		return nil
	})
	wantErr(t, context.Cause(wiped.Healthy()), "perkv node remove 1")
}

func TestNodesThatSwapAddressesKeepTheirData(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{})
	db := r.dial()
	r.put(db, "k=v")
	a, b := r.Nodes[1], r.Nodes[2]
	r.await("the key on every node", func() error {
		if total, err := check(t.Context(), db); total.Keys != 3 {
			return errors.Join(err, errors.New("it is not"))
		}
		return nil
	})
	a.Stop()
	b.Stop()
	a.Config.Listen = b.Addr
	a.Restart()
	time.Sleep(20 * tick) // for heartbeats that are meant for the other
	a.Stop()
	noErr(t, cluster.Detach(a.Config.Node))
}
