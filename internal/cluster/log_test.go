package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/node"
)

// Logs are cut many entries at a time, and a quiet region never gets to that many.
func TestQuietRegionKeepsNoLog(t *testing.T) {
	t.Parallel()
	const size = 100_000
	r := newRig(t, 3, cluster.Tuning{})
	r.put(r.dial(), "k="+strings.Repeat("v", size))
	for _, n := range r.Nodes {
		quiet := 15 * tick
		r.await("the log to be cut", func() error {
			r.AwaitReplicas(3)
			time.Sleep(quiet) // for the group to fall asleep, which takes longer on a busy machine
			quiet *= 2
			n.Stop()
			defer n.Restart()
			e, err := node.OpenEngine(n.Config.Node)
			noErr(t, err)
			defer e.Close()
			entries, err := e.MemberRecords().Locals("log/")
			for name, entry := range entries {
				if len(entry) > size {
					return fmt.Errorf("entry %x is still there", name)
				}
			}
			return err
		})
	}
}
