package main

import (
	"encoding/json"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
)

type object = map[string]any

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, one value to a line")
}

func printJSON(w io.Writer, v any) error { return json.NewEncoder(w).Encode(v) }

// timestampJSON gives a string, since a reader that keeps numbers as floats would round a timestamp.
func timestampJSON(ts perkv.Timestamp) string { return strconv.FormatUint(uint64(ts), 10) }
