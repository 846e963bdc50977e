package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/cluster"
	"github.com/perkv/perkv/internal/node"
	"github.com/perkv/perkv/internal/text"
)

func nodeCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "node",
		Short: "List and remove the nodes of a cluster",
		Long:  "List and remove the nodes of a cluster. To add one, run 'perkv serve --join'.",
		Example: `  perkv node list --addr 127.0.0.1:2379
  perkv node remove 3 --addr 127.0.0.1:2379`,
	}
	needSubcommand(cmd, "list, remove or detach")
	cmd.AddCommand(nodeListCommand(db), nodeRemoveCommand(db), nodeDetachCommand(db))
	return cmd
}

var errNoCluster = misuse(errors.New("name a node of the cluster with --addr"))

func nodeListCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Print each node, with its state and its share of the regions",
		Example: "  perkv node list --addr 127.0.0.1:2379",
		Args:    onlyFlags("name the cluster with --addr"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !db.remote() {
			return errNoCluster
		}
		s, err := db.status(cmd.Context())
		if err != nil {
			return err
		}
		return printTo(cmd.OutOrStdout(), func(w io.Writer) error {
			if *asJSON {
				return printJSON(w, object{"nodes": listJSON(s.Nodes, nodeJSON)})
			}
			return printNodes(w, s.Nodes)
		})
	}
	return cmd
}

func nodeState(n perkv.Node) string {
	state := "down"
	if n.Up {
		state = "up"
	}
	if n.Leaving {
		state += ", leaving"
	}
	if n.LeadsPlacement {
		state += ", leads placement"
	}
	return state
}

func nodeJSON(n perkv.Node) object {
	return object{
		"id": n.ID, "address": n.Address, "up": n.Up, "leaving": n.Leaving, "leads_placement": n.LeadsPlacement,
		"replicas": n.Replicas, "leaders": n.Leaders, "disk_bytes": n.DiskBytes,
	}
}

func printNodes(out io.Writer, nodes []perkv.Node) error {
	w := newTable(out)
	fmt.Fprintln(w, "ID\tADDRESS\tREPLICAS\tLEADERS\tDISK\tSTATE")
	for _, n := range nodes {
		fmt.Fprintf(w, "%d\t%s\t%d\t%d\t%s\t%s\n", n.ID, text.Field([]byte(n.Address)), n.Replicas, n.Leaders, size(n.DiskBytes), nodeState(n))
	}
	return w.Flush()
}

func nodeRemoveCommand(db *database) *cobra.Command {
	return &cobra.Command{
		Use:   "remove NODE",
		Short: "Move a node's replicas away, and remove it",
		Long: `Move a node's replicas to the other nodes, and then remove it. NODE is an ID or an
address. The node stops by itself when it is done, and its directory cannot be
served again. A node that is down for good is removed in the same way.

It is refused if the other nodes could not keep a quorum of everything. Once
begun, it goes on even if this command is interrupted.`,
		Example: "  perkv node remove 3 --addr 127.0.0.1:2379",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("remove needs one NODE: an ID or an address from 'perkv node list'")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if !db.remote() {
				return errNoCluster
			}
			return db.with(cmd.Context(), perkv.Options{}, func(opened *perkv.DB) error { return removeNode(cmd.Context(), opened, args[0], cmd.ErrOrStderr()) })
		},
	}
}

func removeNode(ctx context.Context, db *perkv.DB, name string, report io.Writer) error {
	s, err := db.Status(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.Nodes, func(n perkv.Node) bool { return n.Address == name || strconv.FormatUint(n.ID, 10) == name })
	if i < 0 {
		return fmt.Errorf("the cluster has no node %s; see 'perkv node list'", text.Brief([]byte(name)))
	}
	if err := db.RemoveNode(ctx, s.Nodes[i].ID); err != nil {
		return err
	}
	fmt.Fprintf(report, "Removed node %d.\n", s.Nodes[i].ID)
	return nil
}

func nodeDetachCommand(db *database) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "detach",
		Short: "Make a stopped node's directory a database of its own",
		Long: `Make a stopped node's directory a database of its own, which can be opened, served
and joined as any other. It must have a replica of every key, as each node of a
cluster of up to three does.

This is the last resort when a majority is lost for good. The node may lack the
latest commits, or parts of them, and it can never rejoin its cluster.`,
		Example: "  perkv node detach --dir data --accept-data-loss",
		Args:    onlyFlags("name the directory with --dir"),
	}
	accepted := cmd.Flags().Bool("accept-data-loss", false, "go ahead, knowing that recent commits may be missing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if db.remote() || !*accepted {
			return misuse(errors.New("detach needs --dir and --accept-data-loss"))
		}
		if err := cluster.Detach(node.Config{Dir: db.dir, MemoryLimit: node.DefaultMemoryLimit}); err != nil {
			return fmt.Errorf("detach %q: %w", db.dir, err)
		}
		fmt.Fprintln(cmd.ErrOrStderr(), "The directory is now a database of its own.")
		return nil
	}
	return cmd
}
