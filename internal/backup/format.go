// Package backup reads and writes backup files. docs/backup-format.md lays them out.
//
// A file is the difference between two snapshots, in key order; a full backup's
// first snapshot is empty. Each snapshot is named by its timestamp and by a digest
// of its pairs, so a file can be applied only to the very data it was taken against.
//
// The package knows nothing of databases: snapshots come in and go out as [Source].
package backup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/cespare/xxhash/v2"

	"github.com/perkv/perkv/internal/codec"
	"github.com/perkv/perkv/internal/tso"
)

const (
	magic = "PERKVBAK"
	// version is that of the files that this code writes, and the newest that it reads.
	version = 1

	// The sizes of a file's two ends, less their checksums.
	headerSize  = len(magic) + 4 + 2*8
	trailerSize = 4 * 8

	// A block ends with the entry that takes it to blockSize.
	blockSize = 512 << 10
	// maxBlock bounds a block, compressed or not, so that a damaged length costs no memory.
	maxBlock = codec.MaxValueSize + 2*blockSize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrBad refuses a file that is damaged, cut short or out of place in its chain.
var ErrBad = errors.New("bad backup")

func bad(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBad, fmt.Sprintf(format, args...))
}

// Info describes a backup. The timestamps are in its header, and the rest in its trailer.
type Info struct {
	// Since is the timestamp of the first snapshot, or zero, and TS that of the second.
	Since, TS tso.Timestamp
	// Keys counts the pairs of the second snapshot, and Changes the file's entries.
	Keys, Changes uint64
	// Base and Digest are the digests of the two snapshots.
	Base, Digest uint64
}

func (i *Info) header() []byte {
	return appendNumbers(binary.BigEndian.AppendUint32([]byte(magic), version), uint64(i.Since), uint64(i.TS))
}

func (i *Info) trailer() []byte { return appendNumbers(nil, i.Keys, i.Changes, i.Base, i.Digest) }

func appendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.BigEndian.AppendUint64(dst, n)
	}
	return dst
}

// Follows returns why i is not the next backup after earlier, or nil. A full
// backup follows the zero Info.
func (i *Info) Follows(earlier *Info) error {
	switch {
	case i.Since != earlier.TS && earlier.TS == 0:
		return bad("it has only the changes since %d, so a full backup must come first", i.Since)
	case i.Since != earlier.TS && i.Since == 0:
		return bad("it is a full backup, so it must come first")
	case i.Since != earlier.TS:
		return bad("gap in the chain: it has the changes since %d, but the backup before it was taken at %d", i.Since, earlier.TS)
	case i.Base != earlier.Digest:
		return bad("it was taken from other data than the backup before it")
	}
	return nil
}

// A Pair is a key and its value. As a change, a nil value deletes the key.
type Pair struct{ Key, Value []byte }

// digest is what a pair adds to its snapshot's digest.
func (p *Pair) digest() uint64 {
	var both [16]byte
	binary.BigEndian.PutUint64(both[:], xxhash.Sum64(p.Key))
	binary.BigEndian.PutUint64(both[8:], xxhash.Sum64(p.Value))
	return xxhash.Sum64(both[:])
}

// A Source gives yield the pairs of a snapshot in key order, until it returns
// false. No value is nil, and the bytes are valid only during the call.
type Source func(yield func(key, value []byte) bool) error
