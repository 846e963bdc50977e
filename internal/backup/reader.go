package backup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/perkv/perkv/internal/tso"
)

// A reader gives the entries of one file. It uses no byte before its checksum has
// been checked, and decompresses one block ahead of its caller.
type reader struct {
	// Info is whole once next has returned nil.
	Info
	ctx    context.Context
	file   io.Reader
	offset int64
	sum    uint32
	part   []byte

	decoder      *zstd.Decoder
	plain, spare []byte
	// ahead is the decompression into spare, or nil at the end of the file.
	ahead   *outcome
	began   bool
	parser  blockParser
	entries uint64
}

// newDecoder starts no goroutine, so one can serve every reader for good.
var newDecoder = sync.OnceValues(func() (*zstd.Decoder, error) {
	return zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxBlock))
})

// newReader reads the header.
func newReader(ctx context.Context, file io.Reader) (r *reader, err error) {
	r = &reader{ctx: ctx, file: file}
	if r.decoder, err = newDecoder(); err != nil {
		return nil, err
	}
	err = r.read(len(magic))
	switch start := string(r.part); {
	case start == "" && errors.Is(err, ErrBad):
		return nil, bad("it is empty")
	case !strings.HasPrefix(magic, start):
		return nil, bad("it does not begin as a perkv backup does")
	case err != nil:
		return nil, err
	}
	header, err := r.endPart(headerSize - len(magic))
	if err != nil {
		return nil, err
	}
	if v := binary.BigEndian.Uint32(header); v != version {
		return nil, fmt.Errorf("%w: the backup has format version %d and this perkv reads version %d; upgrade perkv",
			errors.ErrUnsupported, v, version)
	}
	r.Since, r.TS = tso.Timestamp(binary.BigEndian.Uint64(header[4:])), tso.Timestamp(binary.BigEndian.Uint64(header[12:]))
	return r, nil
}

// read adds the next n bytes to part.
func (r *reader) read(n int) error {
	if err := r.ctx.Err(); err != nil {
		return err
	}
	had := len(r.part)
	r.part = slices.Grow(r.part, n)
	n, err := io.ReadFull(r.file, r.part[had:had+n])
	r.part, r.offset = r.part[:had+n], r.offset+int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return bad("it is cut short after %d bytes", r.offset)
	}
	return err
}

// endPart returns the last n bytes of a part, once the checksum after them is right.
func (r *reader) endPart(n int) ([]byte, error) {
	if err := r.read(n + 4); err != nil {
		return nil, err
	}
	part, end := r.part, len(r.part)-4
	if r.sum = crc32.Update(r.sum, castagnoli, part[:end]); r.sum != binary.BigEndian.Uint32(part[end:]) {
		return nil, r.damaged()
	}
	r.part = part[:0]
	return part[end-n : end], nil
}

func (r *reader) damaged() error {
	return bad("it is damaged in bytes %d to %d", r.offset-int64(len(r.part)), r.offset)
}

// fetch reads the next block and starts to decompress it, or reads the trailer.
func (r *reader) fetch() error {
	if err := r.read(4); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(r.part)
	if size == 0 {
		return r.readTrailer()
	} else if size > maxBlock {
		return r.damaged()
	}
	frame, err := r.endPart(int(size))
	if err != nil {
		return err
	}
	ahead := &outcome{done: make(chan struct{})}
	r.ahead = ahead
	go func() {
		defer close(ahead.done)
		r.spare, ahead.err = r.decoder.DecodeAll(frame, r.spare[:0])
	}()
	return nil
}

func (r *reader) readTrailer() error {
	trailer, err := r.endPart(trailerSize)
	if err != nil {
		return err
	}
	for i, field := range []*uint64{&r.Keys, &r.Changes, &r.Base, &r.Digest} {
		*field = binary.BigEndian.Uint64(trailer[8*i:])
	}
	switch err := r.read(1); {
	case err == nil:
		return bad("it goes on after its end, at byte %d; give each backup as a file of its own", r.offset-1)
	case !errors.Is(err, ErrBad):
		return err
	}
	return nil
}

func (r *reader) malformed() error { return bad("it is malformed after entry %d", r.entries) }

// nextBlock leaves the parser empty at the end of the file.
func (r *reader) nextBlock() error {
	if !r.began {
		r.began = true
		if err := r.fetch(); err != nil {
			return err
		}
	}
	if r.ahead == nil {
		if r.entries != r.Changes {
			return r.malformed()
		}
		return nil
	}
	if r.ahead.wait() != nil || !r.parser.load(r.spare) {
		return r.malformed()
	}
	r.plain, r.spare, r.ahead = r.spare, r.plain, nil
	return r.fetch()
}

// next implements [cursor].
func (r *reader) next() (*Pair, error) {
	if r.parser.empty() {
		if err := r.nextBlock(); err != nil || r.parser.empty() {
			return nil, err
		}
	}
	if !r.parser.next() {
		return nil, r.malformed()
	}
	r.entries++
	return &r.parser.pair, nil
}

// Verify reads a whole file, and describes it.
func Verify(ctx context.Context, file io.Reader) (Info, error) {
	r, err := newReader(ctx, file)
	for more := err == nil; more; {
		var p *Pair
		p, err = r.next()
		more = p != nil
	}
	if err != nil {
		return Info{}, err
	}
	return r.Info, nil
}
