package history

import "slices"

type vertex = int32

// An edge says that one event must come before another.
type edge struct {
	from, to vertex
	why      dependency
}

type dependency uint8

const (
	overwritten dependency = iota
	read
	missed
	inTime
	within
)

func (d dependency) String() string {
	return [...]string{"was appended to by", "was read by", "missed an append of", "returned before the start of", "read before it committed as"}[d]
}

// A graph has the edges that leave v at edges[first[v]:first[v+1]].
type graph struct {
	first []int32
	edges []edge
}

func newGraph(vertices int, edges []edge) graph {
	g := graph{make([]int32, vertices+1), make([]edge, len(edges))}
	for _, e := range edges {
		g.first[e.from]++
	}
	for v := range vertices {
		g.first[v+1] += g.first[v]
	}
	for _, e := range edges {
		g.first[e.from]--
		g.edges[g.first[e.from]] = e
	}
	return g
}

// cycle returns the edges of a cycle, or nil.
func (g graph) cycle() []edge {
	const unseen, onPath, done = 0, 1, 2
	state, next := make([]uint8, len(g.first)-1), slices.Clone(g.first)
	var path []vertex
	for root := range vertex(len(state)) {
		if state[root] == unseen {
			path, state[root] = append(path, root), onPath
		}
		for len(path) > 0 {
			v := path[len(path)-1]
			if next[v] == g.first[v+1] {
				path, state[v] = path[:len(path)-1], done
				continue
			}
			to := g.edges[next[v]].to
			switch next[v]++; state[to] {
			case onPath:
				return g.shortestCycle(to)
			case unseen:
				path, state[to] = append(path, to), onPath
			}
		}
	}
	return nil
}

// shortestCycle is for a vertex that is on one.
func (g graph) shortestCycle(start vertex) (cycle []edge) {
	reachedBy := map[vertex]edge{}
	for queue := []vertex{start}; len(queue) > 0; queue = queue[1:] {
		for _, e := range g.edges[g.first[queue[0]]:g.first[queue[0]+1]] {
			if _, reached := reachedBy[e.to]; !reached {
				reachedBy[e.to], queue = e, append(queue, e.to)
			}
		}
	}
	for v := start; len(cycle) == 0 || v != start; v = reachedBy[v].from {
		cycle = append(cycle, reachedBy[v])
	}
	slices.Reverse(cycle)
	return cycle
}
