package region

import (
	"fmt"
	"testing"

	"github.com/perkv/perkv/internal/span"
)

func keys(names ...string) (all [][]byte) {
	for _, name := range names {
		all = append(all, []byte(name))
	}
	return all
}

func TestSplitTilesTheSpan(t *testing.T) {
	d := Alone(2, span.Span{Start: []byte("b"), End: []byte("y")})
	var got string
	for _, part := range d.Split(d.Cuts(keys("m", "a", "b", "g", "m", "y")), 7) {
		got += fmt.Sprintf("%d[%s,%s)v%d ", part.ID, part.Span.Start, part.Span.End, part.Version)
	}
	if want := "7[b,g)v3 8[g,m)v3 2[m,y)v3 "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// An order to absorb can arrive again after the boundary has been made anew.
func TestRegionIsAbsorbedOnce(t *testing.T) {
	parts := Alone(2, span.Span{}).Split(keys("m"), 3)
	left, frozen := parts[0], parts[1].Freeze(0)
	if left.Absorb(parts[1]) != nil || left.Freeze(0).Absorb(frozen) != nil || frozen.Absorb(left.Freeze(0)) != nil {
		t.Fatal("absorbed a live region, or into a frozen one")
	}
	if split := frozen.Order(); split.Fits(frozen) {
		t.Fatal("a frozen region takes orders")
	}
	merged := left.Absorb(frozen)
	if merged == nil || len(merged.Span.End) > 0 || merged.Version <= frozen.Version {
		t.Fatalf("merged into %+v", merged)
	}
	again := merged.Split(keys("m"), 4)
	if again[0].Absorb(frozen) != nil || again[0].Absorb(again[1].Freeze(0)) == nil {
		t.Fatal("took the old neighbour for the new")
	}
}

func TestMoves(t *testing.T) {
	d := Alone(2, span.Span{})
	for _, step := range []struct {
		move Move
		node NodeID
		want string
	}{
		{Remove, 1, ""}, {Promote, 2, ""}, {AddLearner, 1, ""},
		{AddLearner, 2, "[{1 1 false} {2 2 true}]"}, {Remove, 1, ""},
		{Promote, 2, "[{1 1 false} {2 2 false}]"}, {Promote, 2, ""},
		{Remove, 1, "[{2 2 false}]"}, {AddLearner, 1, "[{2 2 false} {5 1 true}]"},
	} {
		got := ""
		if next, _ := d.Move(step.move, step.node); next != nil {
			d, got = next, fmt.Sprint(next.Peers)
		}
		if got != step.want {
			t.Fatalf("%s on %d gave %q, want %q", step.move, step.node, got, step.want)
		}
	}
}
