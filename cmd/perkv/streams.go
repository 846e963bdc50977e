package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"text/tabwriter"

	"golang.org/x/term"
)

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// interruptible returns a reader that fails once ctx ends, even during a read.
// The caller closes it.
func interruptible(ctx context.Context, in io.Reader) io.ReadCloser {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(cmp.Or(ctx.Err(), err))
	}()
	return r
}

// printTo buffers what fn prints. A reader that has seen enough, such as head, is
// not a failure.
func printTo(out io.Writer, fn func(io.Writer) error) error {
	w := bufio.NewWriterSize(out, 256<<10)
	if err := cmp.Or(fn(w), w.Flush()); !errors.Is(err, syscall.EPIPE) {
		return err
	}
	return nil
}

// newTable aligns the columns of what is written to it, once it is flushed.
func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }
