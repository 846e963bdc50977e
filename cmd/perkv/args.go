package main

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// keyAnd accepts a key, followed by the arguments named.
func keyAnd(more ...string) cobra.PositionalArgs {
	names := append([]string{"KEY"}, more...)
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return fmt.Errorf("%s needs %s", cmd.Name(), strings.Join(names, " and "))
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %.40q: quote a key or value that has spaces", args[len(names)])
		}
		return nil
	}
}

// withKey runs a command whose first argument is a key.
func withKey(typed *notation, run func(cmd *cobra.Command, key []byte) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		key, err := typed.key(args[0])
		if err != nil {
			return err
		}
		return run(cmd, key)
	}
}

// files accepts the names of some files. A negative most is no limit.
func files(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least || slices.Contains(args, ""):
			return fmt.Errorf("%s needs the name of a FILE", cmd.Name())
		case most >= 0 && len(args) > most:
			return fmt.Errorf("unexpected argument %.40q: %s takes one FILE", args[most], cmd.Name())
		}
		return nil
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

// needSubcommand makes it misuse to run a group of commands without naming one.
func needSubcommand(group *cobra.Command, choices string) {
	group.Args = func(*cobra.Command, []string) error { return fmt.Errorf("%s needs %s", group.Name(), choices) }
	group.Run = func(*cobra.Command, []string) {} // or cobra would not check the arguments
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

func limitFlag(cmd *cobra.Command, limit *int, usage string) {
	cmd.Flags().Func("limit", usage, func(s string) (err error) {
		*limit, err = text.ParseLimit(s)
		return err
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

// addressList parses a flag that adds to addrs, with commas between.
func addressList(addrs *[]string) func(string) error {
	return func(list string) error {
		for addr := range strings.SplitSeq(list, ",") {
			addr = strings.TrimSpace(addr)
			if err := checkAddress(addr); err != nil {
				return err
			}
			*addrs = append(*addrs, addr)
		}
		return nil
	}
}

func checkAddress(addr string) error {
	_, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = net.LookupPort("tcp", port)
	}
	if err != nil || port == "" || strings.ContainsAny(addr, "/ ") {
		return fmt.Errorf("%q is not a host and port, such as %s", addr, usualAddress)
	}
	return nil
}
