package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
)

// A Chain is a full backup and the incremental ones after it. It reads them side
// by side, so a restore writes each key once, in order.
type Chain struct{ links []link }

// A FileError says which file of a chain is at fault.
type FileError struct {
	// Index counts from zero.
	Index int
	Err   error
}

func (e *FileError) Error() string { return fmt.Sprintf("backup %d: %v", e.Index+1, e.Err) }
func (e *FileError) Unwrap() error { return e.Err }

// OpenChain reads the headers, and refuses files that do not follow each other.
func OpenChain(ctx context.Context, files []io.Reader) (*Chain, error) {
	if len(files) == 0 {
		return nil, errors.New("no backup given")
	}
	c := new(Chain)
	for i, file := range files {
		r, err := newReader(ctx, file)
		if err != nil {
			return nil, &FileError{i, err}
		}
		c.links = append(c.links, link{r, i})
	}
	return c, c.checkLinks()
}

// checkLinks compares the timestamps and, once the trailers are read, the digests.
func (c *Chain) checkLinks() error {
	earlier := new(Info)
	for _, l := range c.links {
		if err := l.Follows(earlier); err != nil {
			return &FileError{l.index, err}
		}
		earlier = &l.Info
	}
	return nil
}

// Info describes the last backup, once Read has succeeded.
func (c *Chain) Info() Info { return c.links[len(c.links)-1].Info }

// Read gives put the last backup's snapshot, in key order. The bytes are valid
// only during the call. Nothing that it gave may be kept unless it returns nil.
func (c *Chain) Read(put func(key, value []byte) error) error {
	var keys, digest uint64
	for changes := merge(c.links); ; {
		p, err := changes.next()
		if err != nil {
			return err
		} else if p == nil {
			break
		} else if p.Value == nil {
			continue
		}
		keys, digest = keys+1, digest+p.digest()
		if err := put(p.Key, p.Value); err != nil {
			return err
		}
	}
	if err := c.checkLinks(); err != nil {
		return err
	}
	if last := c.Info(); keys != last.Keys || digest != last.Digest {
		return bad("what it restores is not what was backed up")
	}
	return nil
}

// A cursor gives changes in key order, each valid until the next call, and then nil.
type cursor interface{ next() (*Pair, error) }

// A link is a reader that knows its place in the chain.
type link struct {
	*reader
	index int
}

func (l link) next() (*Pair, error) {
	p, err := l.reader.next()
	if err != nil {
		return nil, &FileError{l.index, err}
	}
	return p, nil
}

func merge(links []link) cursor {
	if len(links) == 1 {
		return links[0]
	}
	half := len(links) / 2
	return &overlay{older: side{cursor: merge(links[:half])}, newer: side{cursor: merge(links[half:])}}
}

// An overlay has the changes of two cursors, and the newer where both have a key.
type overlay struct{ older, newer side }

type side struct {
	cursor
	head *Pair
	// fresh says that head has not been given out yet.
	fresh bool
}

func (s *side) refill() (err error) {
	if !s.fresh {
		s.head, err = s.next()
		s.fresh = true
	}
	return err
}

func (s *side) take() *Pair {
	s.fresh = s.head == nil
	return s.head
}

func (o *overlay) next() (*Pair, error) {
	older, newer := &o.older, &o.newer
	if err := older.refill(); err != nil {
		return nil, err
	}
	if err := newer.refill(); err != nil {
		return nil, err
	}
	if older.head == nil {
		return newer.take(), nil
	} else if newer.head == nil {
		return older.take(), nil
	}
	switch bytes.Compare(older.head.Key, newer.head.Key) {
	case -1:
		return older.take(), nil
	case 0:
		older.take()
	}
	return newer.take(), nil
}
