package perkv

import (
	"context"
	"time"
)

// GC removes now every version that can no longer be read, and gives its space
// back to the file system. Collection also runs by itself, so this is only for
// not having to wait. [DB.Stats] follows its progress.
func (db *DB) GC(ctx context.Context) error {
	if err := db.writable(ctx); err != nil {
		return err
	}
	return db.backend.Collect(ctx)
}

// Hold keeps the data as of ts readable with [AsOf] for the next ttl, whatever
// the retention, and across restarts. It replaces any hold of the same name. An
// open transaction needs no hold.
func (db *DB) Hold(ctx context.Context, name string, ts Timestamp, ttl time.Duration) error {
	if err := db.writable(ctx); err != nil {
		return err
	}
	return db.backend.Hold(ctx, name, ts.internal(), ttl)
}

// ReleaseHold ends a hold early. It is harmless if there is none.
func (db *DB) ReleaseHold(ctx context.Context, name string) error {
	if err := db.writable(ctx); err != nil {
		return err
	}
	return db.backend.ReleaseHold(ctx, name)
}
