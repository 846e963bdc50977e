package main

import (
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/jsonl"
)

type object = jsonl.Object

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON, one object to a line")
}

func printJSON(w io.Writer, o object) error {
	line, err := o.Append(nil)
	if err == nil {
		_, err = w.Write(line)
	}
	return err
}

// timestampJSON gives a string, since a reader that keeps numbers as floats would round a timestamp.
func timestampJSON(ts perkv.Timestamp) string { return strconv.FormatUint(uint64(ts), 10) }

// listJSON converts each item of a list.
func listJSON[T any](items []T, convert func(T) object) []object {
	list := make([]object, len(items))
	for i, item := range items {
		list[i] = convert(item)
	}
	return list
}
