package sorter

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func useTempDir(t *testing.T, dir string) {
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
}

func TestLastValueOfEachKeyInOrder(t *testing.T) {
	dir := t.TempDir()
	useTempDir(t, dir)
	rng := rand.New(rand.NewPCG(1, 0))
	for range 100 {
		s, latest := New([]int{1, 300, 5000, 1 << 20}[rng.IntN(4)]), map[string]string{}
		var failure error
		for i := range rng.IntN(200) {
			key, value := strings.TrimLeft(fmt.Sprint(rng.IntN(120)), "0"), strings.Repeat(fmt.Sprint(i), []int{0, 1, 1, 1, 1, 20, 20, runBuffer / 2}[rng.IntN(8)])
			latest[key], failure = value, errors.Join(failure, s.Add([]byte(key), []byte(value)))
		}
		var keys []string
		err := s.Drain(func(key, value []byte) error {
			if keys = append(keys, string(key)); string(value) != latest[string(key)] {
				return fmt.Errorf("key %q has %.20q", key, value)
			}
			return nil
		})
		if err := errors.Join(failure, err, s.Close()); err != nil || !slices.Equal(keys, slices.Sorted(maps.Keys(latest))) {
			t.Fatalf("got keys %q and %v", keys, err)
		}
	}
	if left, err := os.ReadDir(dir); len(left) > 0 || err != nil {
		t.Errorf("it left %v (%v)", left, err)
	}
}

func TestNoTemporaryDirectory(t *testing.T) {
	useTempDir(t, filepath.Join(t.TempDir(), "missing"))
	s := New(1)
	if err := s.Add([]byte("k"), nil); err == nil || !strings.Contains(err.Error(), "temporary directory") || s.Close() != nil {
		t.Errorf("got %v", err)
	}
}
