package monitor

import (
	"cmp"
	"net/http"
	"slices"
	"sort"
	"strconv"

	"github.com/perkv/perkv/internal/span"
)

// A Cluster is the nodes, and where the data is.
type Cluster struct {
	Nodes []Node
	// Regions are in key order. There are none while placement cannot be reached.
	Regions []Region
}

// A Node is one server.
type Node struct {
	ID      uint64 `json:",string"`
	Address string
	// State is NodeUp, or a word for what the node is instead.
	State string
	// Regions counts its replicas, and Leaders those that lead.
	Regions, Leaders int
}

// NodeUp is the state of a node that serves.
const NodeUp = "up"

// A Region is a range of keys.
type Region struct {
	ID   uint64    `json:",string"`
	Span span.Span `json:"-"`
	// Leader is the ID of a node, or zero while there is none.
	Leader   uint64 `json:",string"`
	Replicas []Replica
}

// A Replica is one node's copy of a region.
type Replica struct {
	Node uint64 `json:",string"`
	// Lag is how many entries of the region's log it is behind, or zero if it keeps up.
	Lag uint64
}

func (r Region) troubled() bool {
	return r.Leader == 0 || slices.ContainsFunc(r.Replicas, func(p Replica) bool { return p.Lag > 0 })
}

const (
	pageRegions = 8
	maxCells    = 160
)

// A clusterPage is of bounded size however many regions there are.
type clusterPage struct {
	Nodes []Node
	Total int
	// Cells cover all the regions in order.
	Cells []cell
	// Regions starts at the index First. Found is that of the key asked for, or -1.
	Regions      []shownRegion
	First, Found int
	PageSize     int
}

// A cell is a run of regions. It stands for the first in trouble, or else the first.
type cell struct {
	First, Count, Shown int
	Leader              uint64 `json:",string"`
	Troubled            bool
}

type shownRegion struct {
	Region
	Start, End *shownKey
	Troubled   bool
}

// cluster answers with the page of regions that holds a key, or starts at an index.
func (m *Monitor) cluster(r *http.Request) (page clusterPage, err error) {
	c := m.source.Cluster(r.Context())
	all := c.Regions
	page = clusterPage{Nodes: c.Nodes, Total: len(all), Cells: cells(all), Found: -1, PageSize: pageRegions}
	if page.First, err = strconv.Atoi(cmp.Or(r.FormValue("first"), "0")); err != nil {
		return page, badInput{err}
	}
	if typed := r.FormValue("key"); typed != "" {
		key, err := parseKey(typed)
		if err != nil {
			return page, err
		}
		page.Found = sort.Search(len(all), func(i int) bool { return all[i].Span.EndsAfter(key) })
		page.First = page.Found
	}
	page.First = max(min(page.First, len(all)-pageRegions), 0)
	for _, region := range all[page.First:min(page.First+pageRegions, len(all))] {
		page.Regions = append(page.Regions, shownRegion{region, showKey(region.Span.Start), showKey(region.Span.End), region.troubled()})
	}
	return page, nil
}

func cells(regions []Region) (cells []cell) {
	first := 0
	for run := range slices.Chunk(regions, max((len(regions)+maxCells-1)/maxCells, 1)) {
		shown := max(slices.IndexFunc(run, Region.troubled), 0)
		cells = append(cells, cell{first, len(run), first + shown, run[shown].Leader, run[shown].troubled()})
		first += len(run)
	}
	return cells
}
