package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// keyAnd accepts a valid key, followed by the arguments named.
func keyAnd(more ...string) cobra.PositionalArgs {
	names := append([]string{"KEY"}, more...)
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(names, " and "))
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %.40q: quote a key or value that has spaces", args[len(names)])
		}
		return text.CheckKey([]byte(args[0]))
	}
}

// onlyFlags refuses any argument, with a hint at what may have been meant.
func onlyFlags(hint string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%s takes only flags: %s", cmd.Name(), hint)
		}
		return nil
	}
}

// durationFlag adds a flag whose value must be positive.
func durationFlag(cmd *cobra.Command, d *time.Duration, name, usage string) {
	cmd.Flags().Func(name, usage, func(s string) (err error) {
		if *d, err = time.ParseDuration(s); err != nil || *d <= 0 {
			return errors.New("want a positive duration, such as 30s or 24h")
		}
		return nil
	})
}

// asOfFlag adds --as-of to a command. Parsing it sets the option returned.
func asOfFlag(cmd *cobra.Command) *perkv.TxnOption {
	option := new(perkv.TxnOption)
	cmd.Flags().Func("as-of", "read the data as it was at `WHEN`: a timestamp, an RFC 3339 time, or an age such as 5m", func(s string) error {
		ts, err := text.ParseTime(s, time.Now())
		*option = perkv.AsOf(ts)
		return err
	})
	return option
}
