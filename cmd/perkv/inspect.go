package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

func inspectCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect KEY",
		Short: "Show a key's records in the three families",
		Long: `Show what is stored for a key, newest first within each family:

  lock     the claim of a transaction that has not finished
  write    how each transaction ended, with its value if that has up to 255 bytes
  default  longer values, under the start timestamp of their transaction`,
		Example: `  perkv inspect fruit/pear
  perkv inspect --decode --hex 7480000000000000075f72800000000000002a`,
		Args: keyAnd(),
	}
	typed, decode, asJSON := notationFlags(cmd), decodeFlag(cmd), jsonFlag(cmd)
	cmd.RunE = withKey(typed, func(cmd *cobra.Command, key []byte) error {
		return db.read(cmd.Context(), func(db *perkv.DB) error {
			r, err := db.Inspect(cmd.Context(), key)
			if err != nil {
				return err
			}
			if len(r.Locks)+len(r.Writes)+len(r.Values) == 0 {
				return fmt.Errorf("key %s not found in any family", text.Brief(key))
			}
			return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
				o, heading := recordsJSON(r).With("key", key), ""
				if decoded := decode(key); decoded != "" {
					o["decoded"], heading = decoded, decoded+"\n"
				}
				if *asJSON {
					return printJSON(w, o)
				}
				_, err := io.WriteString(w, heading+text.Records(r, nil))
				return err
			})
		})
	})
	return cmd
}

func recordsJSON(r perkv.Records) object {
	record := func(o object, startTS perkv.Timestamp, value []byte) object {
		if o["start_ts"] = timestampJSON(startTS); value != nil {
			o.With("value", value)
		}
		return o
	}
	o := object{
		"locks": listJSON(r.Locks, func(l perkv.LockRecord) object {
			o := object{"kind": l.Kind, "shared": l.Shared, "in_memory": l.InMemory, "ttl_seconds": l.TTL.Seconds()}
			return record(o.With("primary", l.Primary), l.StartTS, l.Value)
		}),
		"writes": listJSON(r.Writes, func(w perkv.WriteRecord) object {
			return record(object{"kind": w.Kind, "commit_ts": timestampJSON(w.CommitTS)}, w.StartTS, w.Value)
		}),
		"values": listJSON(r.Values, func(v perkv.ValueRecord) object { return record(object{}, v.StartTS, v.Value) }),
	}
	if r.More {
		o["more"] = true
	}
	return o
}
