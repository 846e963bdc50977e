package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/remote"
)

// bulkMemory is the memory limit of a command that goes over the data once, and so
// has no use for a large cache.
const bulkMemory = 256 << 20

// A database is where the commands find their data: a directory, or servers.
type database struct {
	dir   string
	addrs []string
	tls   struct{ ca, cert, key string }
}

// addFlags adds the flags that every command shares.
func (d *database) addFlags(root *cobra.Command) {
	flags := root.PersistentFlags()
	flags.StringVar(&d.dir, "dir", "./perkv-data", "the database's directory, `DIR`")
	flags.Func("addr", "use the server at `HOST:PORT` and no directory; a cluster may have several, with commas between", addressList(&d.addrs))
	flags.StringVar(&d.tls.ca, "tls-ca", "", "for mutual TLS, the PEM `FILE` of the authority that signs both ends")
	flags.StringVar(&d.tls.cert, "tls-cert", "", "for mutual TLS, the PEM `FILE` of this end's certificate")
	flags.StringVar(&d.tls.key, "tls-key", "", "for mutual TLS, the PEM `FILE` of this end's private key")
	cobra.CheckErr(root.MarkPersistentFlagDirname("dir"))
}

// checkFlags refuses the combinations that cannot be meant.
func (d *database) checkFlags(cmd *cobra.Command) error {
	serving := cmd.Name() == "serve"
	switch {
	case d.dir == "":
		return errors.New("--dir is empty: want a directory")
	case d.remote() && serving:
		return errors.New("--addr is for clients: give a server its address with --listen")
	case d.remote() && cmd.Flags().Changed("dir"):
		return errors.New("give --dir or --addr, not both")
	case d.secure() && (d.tls.ca == "" || d.tls.cert == "" || d.tls.key == ""):
		return errors.New("mutual TLS needs all of --tls-ca, --tls-cert and --tls-key")
	case d.secure() && !d.remote() && !serving:
		return errors.New("TLS is for talking to a server: name one with --addr")
	}
	return nil
}

func (d *database) remote() bool { return len(d.addrs) > 0 }
func (d *database) secure() bool { return d.tls.ca+d.tls.cert+d.tls.key != "" }

func (d *database) remoteOptions(opts perkv.Options) *remote.Options {
	return &remote.Options{CAFile: d.tls.ca, CertFile: d.tls.cert, KeyFile: d.tls.key, ReadOnly: opts.ReadOnly, MemoryLimit: opts.MemoryLimit}
}

// open creates a directory that is missing, unless it is opened read-only.
func (d *database) open(ctx context.Context, opts perkv.Options) (*perkv.DB, error) {
	if d.remote() {
		db, err := remote.Dial(ctx, d.addrs, d.remoteOptions(opts))
		if err != nil {
			return nil, advised{err, "Check that 'perkv serve' is running there, that the TLS flags match its own, and that most of its cluster is up."}
		}
		return db, nil
	}
	db, err := perkv.Open(d.dir, &opts)
	if err != nil {
		return nil, adviseOpening(err)
	}
	return db, nil
}

func (d *database) with(ctx context.Context, opts perkv.Options, fn func(*perkv.DB) error) error {
	db, err := d.open(ctx, opts)
	if err != nil {
		return err
	}
	return errors.Join(fn(db), db.Close())
}

// read runs fn on a database that must exist, and that it cannot change.
func (d *database) read(ctx context.Context, fn func(*perkv.DB) error) error {
	return d.with(ctx, perkv.Options{ReadOnly: true, MemoryLimit: bulkMemory}, fn)
}

func (d *database) view(ctx context.Context, asOf perkv.TxnOption, fn func(*perkv.Txn) error) error {
	return d.read(ctx, func(db *perkv.DB) error { return db.View(ctx, fn, asOf) })
}

func (d *database) update(ctx context.Context, fn func(*perkv.Txn) error) error {
	return d.with(ctx, perkv.Options{}, func(db *perkv.DB) error { return db.Update(ctx, fn) })
}

func (d *database) status(ctx context.Context) (s perkv.Status, err error) {
	if d.remote() {
		// This needs no majority. If it fails, dialling says better why.
		if s, err := remote.Status(ctx, d.addrs, d.remoteOptions(perkv.Options{})); err == nil {
			return s, nil
		}
	}
	err = d.read(ctx, func(db *perkv.DB) (err error) {
		s, err = db.Status(ctx)
		return err
	})
	return s, err
}

// checkExists is for a command that writes, but should not create a directory.
func (d *database) checkExists(ctx context.Context) error {
	if d.remote() {
		return nil
	}
	return d.read(ctx, func(*perkv.DB) error { return nil })
}
