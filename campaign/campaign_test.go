package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/perkv/perkv/campaign/internal/client"
)

func TestMain(m *testing.M) {
	client.ServeIfChild()
	m.Run()
}

// Real servers are left to the command, since building one takes longer than all of this.
func TestShortCampaign(t *testing.T) {
	campaigns := []string{
		"-targets library -length 1s -round 500ms -rate 4000",
		"-targets three -length 2500ms -rate 400 -faults power-cut,partition,one-way,lossy,late-requests,split",
	}
	if !testing.Short() {
		campaigns = append(campaigns,
			"-targets real-library -length 1s -round 500ms -rate 2000",
			"-targets server -length 3s -rate 400",
			"-targets five -length 3s -rate 400 -faults replace-node,merge,isolate,clock-jump,kill-client",
		)
	}
	// They mostly wait, so they all run at once, however few the cores.
	failures := make(chan error, len(campaigns))
	for _, args := range campaigns {
		c, err := parse(strings.Fields("-seed 1 -tick 40ms "+args), os.Stderr)
		if err != nil {
			t.Fatal(err)
		}
		go func() { failures <- c.execute(t.Context(), t.Output()) }()
	}
	for range campaigns {
		if err := <-failures; err != nil {
			t.Error(err)
		}
	}
}

func TestBadFlags(t *testing.T) {
	for args, want := range map[string]string{
		"-faults fire": `"fire" is not one of them`, "-targets none": "must be a target", "-length -1s": "must be positive",
		"-soak": "measure processes", "three": "unexpected argument",
	} {
		if _, err := parse(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestSoakNoticesGrowth(t *testing.T) {
	for _, leak := range []footprint{{}, {memory: 1}, {goroutines: 1}, {disk: 1}} {
		s := soak{out: io.Discard}
		for round := range 40 {
			r, level := float64(round), float64(20+min(round, 8)+round%3)
			s.rounds = append(s.rounds, []footprint{{level + r*leak.memory, level + r*leak.goroutines, level + r*leak.disk}})
		}
		if err := s.judge(); (err == nil) != (leak == footprint{}) {
			t.Errorf("a leak of %+v a round: %v", leak, err)
		}
	}
}
