package engine

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"strconv"
	"strings"

	"github.com/perkv/perkv/internal/errs"
)

// Pebble's log is blocks of chunks. A chunk's header has a checksum, the length, a
// type, the log's number, and a count that grows with each sync that has finished.
const (
	logBlockSize                  = 32 << 10
	chunkHeaderSize               = 19
	firstChunkType, lastChunkType = 9, 12
	// maxLogGap is how far past the last sound chunk another is looked for.
	maxLogGap = 8 * logBlockSize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checkLogs refuses a log with damage in a part that had been synced.
//
// Pebble would take that for a write that a power cut had torn, and drop every
// commit after it. It does look for signs of a later sync, but not in the damaged
// block, and its count of the bytes synced leaves out those that completed a block.
func (c *claim) checkLogs() error {
	names, err := c.fs.List(c.path)
	if err != nil {
		return err
	}
	for _, name := range names {
		digits, isLog := strings.CutSuffix(name, logSuffix)
		number, err := strconv.ParseUint(digits, 10, 64)
		if !isLog || err != nil {
			continue
		}
		f, err := c.fs.Open(c.fs.PathJoin(c.path, name))
		if err == nil {
			err = errors.Join(checkLog(f, uint32(number)), f.Close())
		}
		if err != nil {
			return fmt.Errorf("log %s: %w", name, err)
		}
	}
	return nil
}

// checkLog goes on past the first bad chunk. If the sound ones after it show two
// more syncs finishing, the second began after the bad one was written.
func checkLog(log io.Reader, number uint32) error {
	blocks := bufio.NewReaderSize(log, logBlockSize)
	damagedAt, soundUpTo, counts, lastCount := -1, 0, 0, uint64(0)
	for start := 0; start <= soundUpTo+maxLogGap; start += logBlockSize {
		block, err := blocks.Peek(logBlockSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for at := 0; at+chunkHeaderSize <= len(block); {
			size, count := readChunk(block[at:], number)
			switch {
			case size == 0 && damagedAt < 0:
				damagedAt = start + at
			case size == 0:
			case damagedAt >= 0 && (counts == 0 || count > lastCount):
				if counts, lastCount = counts+1, count; counts > 2 || count > uint64(damagedAt) {
					return fmt.Errorf("%w: the record at byte %d is damaged, and commits follow it", errs.ErrCorrupt, damagedAt)
				}
			}
			if at += max(size, 1); size > 0 {
				soundUpTo = start + at
			}
		}
		_, _ = blocks.Discard(len(block)) // they are buffered
	}
	return nil
}

// readChunk returns a size of zero unless b starts with a sound chunk of this log.
func readChunk(b []byte, number uint32) (size int, syncCount uint64) {
	le := binary.LittleEndian
	size = chunkHeaderSize + int(le.Uint16(b[4:]))
	if b[6] < firstChunkType || b[6] > lastChunkType || le.Uint32(b[7:]) != number || size > len(b) ||
		le.Uint32(b) != bits.RotateLeft32(crc32.Checksum(b[6:size], castagnoli), 17)+0xa282ead8 {
		return 0, 0
	}
	return size, le.Uint64(b[11:])
}
