package engine

import (
	"fmt"
	"log/slog"
	"math"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/perkv/perkv/internal/codec"
)

const (
	minMemTable = 256 << 10
	maxMemTable = 32 << 20
	// blockSize is between what suits a get and what suits a scan.
	blockSize = 8 << 10
)

func (e *Engine) options(cfg *Config) *pebble.Options {
	// Pebble takes its memtables out of the cache's budget. A flush needs room
	// on disk for a whole memtable, so a small disk gets small ones.
	memTable := min(uint64(cfg.Memory)/5, maxMemTable)
	if usage, err := cfg.FS.GetDiskUsage(cfg.Dir); err == nil {
		memTable = min(memTable, usage.TotalBytes/32)
	}
	memTable = max(memTable, minMemTable)
	e.space = spaceGuard{fs: cfg.FS, dir: cfg.Dir, reserve: 3 * memTable}

	opts := &pebble.Options{
		FS:                          e.fs,
		ReadOnly:                    cfg.ReadOnly,
		Comparer:                    comparer,
		FormatMajorVersion:          pebble.FormatValueSeparation,
		CacheSize:                   cfg.Memory,
		MemTableSize:                memTable,
		MemTableStopWritesThreshold: 3,
		L0CompactionThreshold:       l0Threshold,
		L0StopWritesThreshold:       math.MaxInt32, // see backlog
		LBaseMaxBytes:               int64(8 * memTable),
		MaxManifestFileSize:         64 << 10, // or it grows to 128 MiB; a large one is rewritten less often
		Cleaner:                     noRecycling{},
		Logger:                      pebbleLogger{cfg.Logger, e.fs},
		EventListener: &pebble.EventListener{
			FlushEnd:        func(pebble.FlushInfo) { e.backlog.stale.Store(true) },
			CompactionEnd:   func(info pebble.CompactionInfo) { e.backlog.compacted(info.Err) },
			WriteStallBegin: func(pebble.WriteStallBeginInfo) { e.meter.stalled.Start() },
			WriteStallEnd:   e.meter.stalled.Stop,
			BackgroundError: func(err error) {
				cfg.Logger.Error("background work failed", "error", err)
			},
			// By default this ends the process. The read that found it gets an error.
			DataCorruption: func(info pebble.DataCorruptionInfo) {
				if e.Err() == nil {
					cfg.Logger.Error("damaged file", "path", info.Path, "error", info.Details)
				}
			},
		},
	}
	opts.Experimental.SpanPolicyFunc = endAtFamily
	// Rows beat columns here: a block is seldom read twice before it is evicted.
	// But their writer pools channels, which is fatal under testing/synctest.
	_, forTests := cfg.FS.(*vfs.MemFS)
	opts.Experimental.EnableColumnarBlocks = func() bool { return forTests }
	// A block that barely shrinks is not worth decompressing on every read, nor is an index.
	compression := *sstable.SnappyCompression
	compression.MinReductionPercent, compression.OtherBlocks = 25, sstable.NoCompression.OtherBlocks
	for i := range opts.Levels {
		opts.TargetFileSizes[i] = int64(max(memTable, 1<<20))
		opts.Levels[i] = pebble.LevelOptions{
			BlockSize:      blockSize,
			IndexBlockSize: blockSize,
			FilterPolicy:   bloom.FilterPolicy(10),
			Compression:    func() *sstable.CompressionProfile { return &compression },
		}
	}
	return opts
}

// endAtFamily keeps each table within one family. Keys that arrive in order then
// make tables that overlap nothing, and move down the tree without being rewritten.
func endAtFamily(start []byte) (policy pebble.SpanPolicy, end []byte, err error) {
	if len(start) > 0 && start[0] < byte(codec.FamilyWrite) {
		end = []byte{start[0] + 1}
	}
	return policy, end, nil
}

// noRecycling cleans as DeleteCleaner does, whose methods are the shallower. The
// ArchiveCleaner lends only its unexported mark, which is the one way to stop
// Pebble from keeping spent logs for reuse. See [walFS].
type noRecycling struct {
	pebble.DeleteCleaner
	archiveMark
}

type archiveMark struct{ pebble.ArchiveCleaner }

type pebbleLogger struct {
	log *slog.Logger
	fs  *guardFS
}

func (l pebbleLogger) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf stops the engine and not the process. Pebble runs on, but nothing that
// it does reaches the disk.
func (l pebbleLogger) Fatalf(format string, args ...any) { l.fs.fail(fmt.Errorf(format, args...)) }
