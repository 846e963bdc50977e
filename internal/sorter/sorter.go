// Package sorter puts any number of pairs in key order, in little memory.
//
// Pairs gather in a buffer, which when full is sorted and added to a temporary file
// as a run. Merging the runs holds one key of each, and only the winner's value.
package sorter

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

const (
	// A record is the lengths of a key and a value, in this many bytes, and then both.
	headerSize = 8
	// runBuffer is the memory that each run takes in the merge.
	runBuffer = 32 << 10
)

// A Sorter must be closed.
type Sorter struct {
	memory  int
	records []byte
	entries []entry

	file *os.File
	// named says that the file could not be removed while it was open.
	named bool
	runs  []*io.SectionReader
	size  int64
}

// An entry is where a record's key, value and end are in the buffer.
type entry struct{ key, value, end int32 }

// New returns a sorter that buffers about so many bytes, well under 2 GiB.
func New(memory int) *Sorter { return &Sorter{memory: memory} }

// Add copies a pair in.
func (s *Sorter) Add(key, value []byte) error {
	s.records = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(s.records, uint32(len(key))), uint32(len(value)))
	at := len(s.records)
	s.records = append(append(s.records, key...), value...)
	s.entries = append(s.entries, entry{int32(at), int32(at + len(key)), int32(len(s.records))})
	const entrySize = 12
	if len(s.records)+entrySize*len(s.entries) < s.memory {
		return nil
	}
	return explain(s.spill())
}

func explain(err error) error {
	if err != nil {
		return fmt.Errorf("sort in the temporary directory: %w", err)
	}
	return nil
}

func (s *Sorter) keyOf(e entry) []byte { return s.records[e.key:e.value] }

// sort leaves, of the entries with one key, only the last added.
func (s *Sorter) sort() {
	slices.SortFunc(s.entries, func(a, b entry) int {
		return cmp.Or(bytes.Compare(s.keyOf(a), s.keyOf(b)), int(b.key-a.key))
	})
	s.entries = slices.CompactFunc(s.entries, func(a, b entry) bool { return bytes.Equal(s.keyOf(a), s.keyOf(b)) })
}

func (s *Sorter) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "perkv-sort-"); err != nil {
			return err
		}
		s.named = os.Remove(s.file.Name()) != nil // without a name, not even a crash leaves it behind
	}
	s.sort()
	w, start := bufio.NewWriterSize(s.file, 256<<10), s.size
	for _, e := range s.entries {
		n, _ := w.Write(s.records[e.key-headerSize : e.end]) // Flush has the error
		s.size += int64(n)
	}
	s.runs = append(s.runs, io.NewSectionReader(s.file, start, s.size-start))
	s.records, s.entries = s.records[:0], s.entries[:0]
	return w.Flush()
}

// Drain gives put each key once, in order, with the last value that was added for
// it. The bytes are valid only during the call.
func (s *Sorter) Drain(put func(key, value []byte) error) error {
	if s.file != nil {
		if err := s.spill(); err != nil {
			return explain(err)
		}
		s.records, s.entries = nil, nil
		return s.merge(put)
	}
	s.sort()
	for _, e := range s.entries {
		if err := put(s.keyOf(e), s.records[e.value:e.end]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Sorter) merge(put func(key, value []byte) error) error {
	var open runs
	for i, section := range s.runs {
		r := &run{Reader: bufio.NewReaderSize(section, runBuffer), age: len(s.runs) - i}
		if more, err := r.nextKey(); err != nil {
			return explain(err)
		} else if more {
			open = append(open, r)
		}
	}
	heap.Init(&open)
	var last, value []byte
	for first := true; len(open) > 0; first = false {
		r := open[0]
		value = slices.Grow(value[:0], r.valueSize)[:r.valueSize]
		if _, err := io.ReadFull(r, value); err != nil {
			return explain(err)
		}
		if first || !bytes.Equal(r.key, last) {
			if err := put(r.key, value); err != nil {
				return err
			}
		}
		last, r.key = r.key, last
		if more, err := r.nextKey(); err != nil {
			return explain(err)
		} else if more {
			heap.Fix(&open, 0)
		} else {
			heap.Pop(&open)
		}
	}
	return nil
}

// Close removes the temporary file.
func (s *Sorter) Close() error {
	if s.file == nil {
		return nil
	}
	err := s.file.Close()
	if s.named {
		err = errors.Join(err, os.Remove(s.file.Name()))
	}
	return err
}

// A run stands between a key and its value.
type run struct {
	*bufio.Reader
	age       int
	header    [headerSize]byte
	key       []byte
	valueSize int
}

func (r *run) nextKey() (more bool, err error) {
	if _, err := io.ReadFull(r, r.header[:]); errors.Is(err, io.EOF) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	size := int(binary.BigEndian.Uint32(r.header[:]))
	r.key, r.valueSize = slices.Grow(r.key[:0], size)[:size], int(binary.BigEndian.Uint32(r.header[4:]))
	_, err = io.ReadFull(r, r.key)
	return err == nil, err
}

// runs is a heap, with the least key first, and the newest run that has it.
type runs []*run

func (h runs) Len() int      { return len(h) }
func (h runs) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h runs) Less(i, j int) bool {
	return cmp.Or(bytes.Compare(h[i].key, h[j].key), h[i].age-h[j].age) < 0
}

func (h *runs) Push(r any) { *h = append(*h, r.(*run)) }

func (h *runs) Pop() any {
	r := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return r
}
