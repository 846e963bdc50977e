package cluster_test

import (
	"slices"
	"testing"

	"github.com/perkv/perkv/internal/cluster"
)

// The replica had nothing to wipe, but the node remembered that the key was absent.
func TestSnapshotReplacesWhatMemoryKnowsOfAnEmptyRegion(t *testing.T) {
	t.Parallel()
	r := newRig(t, 3, cluster.Tuning{MaxLog: 4 << 10})
	db := r.dial()
	_, first := r.get("k", r.now())
	r.get("k", r.now())
	r.depose("k")
	r.put(db, "k=v")
	for part := range slices.Chunk(manyPairs("filler", 40, 4000), 4) {
		r.put(db, part...)
	}
	r.Network.Heal()
	r.AwaitReplicas(3)

	r.leadOn(first.node, "k")
	if resp, _ := r.get("k", r.now()); string(resp.Value) != "v" {
		t.Errorf("a key that came by snapshot reads as %v", resp)
	}
}
