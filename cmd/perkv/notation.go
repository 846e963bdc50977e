package main

import (
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv/internal/text"
	"github.com/perkv/perkv/tablekey"
)

// A notation is how keys and values are typed. By default they are taken literally.
type notation struct{ quoted, hex bool }

func notationFlags(cmd *cobra.Command) *notation {
	n := new(notation)
	cmd.Flags().BoolVar(&n.quoted, "quoted", false, `read a key or value that starts with " as a Go string, as scan prints it`)
	cmd.Flags().BoolVar(&n.hex, "hex", false, "read keys and values as hexadecimal")
	return n
}

func (n *notation) decode(typed string) (decoded []byte, err error) {
	switch {
	case n.quoted && n.hex:
		err = errors.New("give --quoted or --hex, not both")
	case n.hex:
		if decoded, err = hex.DecodeString(typed); err != nil {
			err = fmt.Errorf("%.40q is not hexadecimal, with two digits to a byte", typed)
		}
	case n.quoted:
		decoded, err = text.ParseField(typed)
	default:
		decoded = []byte(typed)
	}
	return decoded, misuse(err)
}

func (n *notation) key(typed string) ([]byte, error) {
	key, err := n.decode(typed)
	if err != nil {
		return nil, err
	}
	return key, misuse(text.CheckKey(key))
}

// boundsFlags adds the flags that choose a range of keys. Once they are parsed,
// the function returned gives a scan of that range.
func boundsFlags(cmd *cobra.Command) func() (text.Scan, error) {
	var typed text.Scan
	flags, n := cmd.Flags(), notationFlags(cmd)
	flags.StringVar(&typed.Prefix, "prefix", "", "only keys that start with `P`")
	flags.StringVar(&typed.Start, "start", "", "only `KEY` and the keys after it")
	flags.StringVar(&typed.End, "end", "", "only keys before `KEY`")
	return func() (text.Scan, error) {
		scan := typed
		for _, bound := range []*string{&scan.Prefix, &scan.Start, &scan.End} {
			decoded, err := n.decode(*bound)
			if err != nil {
				return scan, err
			}
			*bound = string(decoded)
		}
		return scan, nil
	}
}

// decodeFlag adds --decode. The function returned gives the parts of a key, or
// nothing if they are not wanted or it has none.
func decodeFlag(cmd *cobra.Command) func(key []byte) string {
	wanted := cmd.Flags().Bool("decode", false, "show keys in TiDB's layout by their parts, as in: table 7 row 42")
	return func(key []byte) string {
		if *wanted {
			if parts, err := tablekey.Decode(key); err == nil {
				return parts.String()
			}
		}
		return ""
	}
}
