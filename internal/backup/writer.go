package backup

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"runtime"

	"github.com/klauspost/compress/zstd"

	"github.com/perkv/perkv/internal/errs"
	"github.com/perkv/perkv/internal/mvcc"
)

// A writer compresses and writes blocks behind its caller, several at a time.
type writer struct {
	builder blockBuilder
	encoder *zstd.Encoder
	// jobs is a ring, in which next is the oldest.
	jobs []writeJob
	next int

	// The file belongs to the oldest job that has not ended.
	file io.Writer
	sum  uint32
}

type writeJob struct {
	plain, frame []byte
	// outcome is nil until the job is first used.
	*outcome
}

// An outcome says whether the file is good up to some block.
type outcome struct {
	done chan struct{}
	err  error
}

func (o *outcome) wait() error {
	if o == nil {
		return nil
	}
	<-o.done
	return o.err
}

func newWriter(file io.Writer, info *Info) (*writer, error) {
	const mostWorkers = 4 // about what one scan can keep busy
	workers := min(runtime.GOMAXPROCS(0), mostWorkers)
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
		zstd.WithEncoderConcurrency(workers), zstd.WithWindowSize(blockSize))
	if err != nil {
		return nil, err
	}
	w := &writer{file: file, encoder: encoder, jobs: make([]writeJob, workers+1)}
	_, err = w.write(info.header())
	return w, err
}

// write appends to a part the checksum of all parts so far, and writes it.
func (w *writer) write(part []byte) ([]byte, error) {
	w.sum = crc32.Update(w.sum, castagnoli, part)
	part = binary.BigEndian.AppendUint32(part, w.sum)
	_, err := w.file.Write(part)
	return part, err
}

func (w *writer) add(p *Pair) error {
	// Only another kind of server could hold such a pair, and no reader would accept it.
	if len(p.Key) == 0 {
		return errs.ErrEmptyKey
	} else if err := mvcc.CheckSize(p.Key, p.Value); err != nil {
		return err
	}
	if w.builder.add(p); w.builder.size() < blockSize {
		return nil
	}
	return w.submit()
}

func (w *writer) newest() *outcome { return w.jobs[(w.next+len(w.jobs)-1)%len(w.jobs)].outcome }

func (w *writer) submit() error {
	job, before := &w.jobs[w.next], w.newest()
	if err := job.wait(); err != nil {
		return err
	}
	own := &outcome{done: make(chan struct{})}
	job.plain, job.outcome, w.next = w.builder.take(job.plain[:0]), own, (w.next+1)%len(w.jobs)
	go func() {
		defer close(own.done)
		job.frame = w.encoder.EncodeAll(job.plain, append(job.frame[:0], 0, 0, 0, 0))
		binary.BigEndian.PutUint32(job.frame, uint32(len(job.frame)-4))
		if own.err = before.wait(); own.err == nil {
			job.frame, own.err = w.write(job.frame)
		}
	}()
	return nil
}

// drain returns once nothing more is being written.
func (w *writer) drain() error { return w.newest().wait() }

// finish writes the trailer, without which the file is refused.
func (w *writer) finish(info *Info) error {
	if w.builder.size() > 0 {
		_ = w.submit() // drain has the same error
	}
	if err := w.drain(); err != nil {
		return err
	}
	_, err := w.write(append(make([]byte, 4), info.trailer()...))
	return err
}
