//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
)

type request struct {
	Row   int
	Batch bool
}

// A worker is the process that holds one store. It is frozen between measurements.
type worker struct {
	cmd      *exec.Cmd
	dir      string
	requests *json.Encoder
	results  *json.Decoder
}

func startWorker(s *suite, store string) (*worker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(*dirFlag, "perkv-bench-")
	if err != nil {
		return nil, err
	}
	w := &worker{dir: dir, cmd: exec.Command(self, append(slices.Clone(os.Args[1:]), "-worker", s.name+","+store+","+dir)...)}
	w.cmd.Stderr = os.Stderr
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // or it would stay frozen forever
	in, errIn := w.cmd.StdinPipe()
	out, errOut := w.cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, w.cmd.Start()); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	w.requests, w.results = json.NewEncoder(in), json.NewDecoder(out)
	return w, nil
}

func (w *worker) measure(req request) (res result, err error) {
	syscall.Sync() // or this store would wait for the last one's dirty pages
	if err := errors.Join(w.cmd.Process.Signal(syscall.SIGCONT), w.requests.Encode(req)); err != nil {
		return res, err
	}
	if err := w.results.Decode(&res); err != nil {
		return res, fmt.Errorf("the worker failed: %w", err)
	}
	return res, w.cmd.Process.Signal(syscall.SIGSTOP)
}

func (w *worker) stop() {
	_ = w.cmd.Process.Kill() // its data is about to go
	_ = w.cmd.Wait()
	_ = os.RemoveAll(w.dir)
}

// serve is the worker's side.
func serve(spec string) error {
	parts := strings.SplitN(spec, ",", 3)
	i := slices.IndexFunc(suites, func(s *suite) bool { return s.name == parts[0] })
	if i < 0 || len(parts) != 3 {
		return fmt.Errorf("bad worker %q", spec)
	}
	s := suites[i]
	e, err := openEnv(parts[1], parts[2], s.config)
	if err == nil && s.prepare != nil {
		err = s.prepare(e)
	}
	for requests, results := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); err == nil; {
		var req request
		var res result
		if err = requests.Decode(&req); errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			res, err = e.measure(&s.rows[req.Row], req.Batch)
		}
		if err == nil {
			err = results.Encode(res)
		}
	}
	return err
}

func (e *env) measure(r *row, batch bool) (result, error) {
	if bolt, ok := e.store.(*boltStore); ok {
		if bolt.setBatch(0); batch {
			bolt.setBatch(r.writers)
		}
	}
	if err := readAll(e.dir); err != nil {
		return result{}, err
	}
	if *profileFlag != "" && e.name == "perkv" {
		f, err := os.Create(*profileFlag)
		if err != nil {
			return result{}, err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return result{}, err
		}
		defer pprof.StopCPUProfile()
	}
	return r.run(e)
}

// readAll brings a store's files back into the page cache, which the system may
// have taken while the worker was frozen.
func readAll(dir string) error {
	return filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		// Badger maps its value log at 2 GiB, whatever it holds, and here it holds no value.
		if err != nil || d.IsDir() || filepath.Ext(path) == ".vlog" {
			return err
		}
		f, err := os.Open(path)
		if err != nil {
			return nil // the store has just removed it
		}
		defer f.Close()
		_, err = io.Copy(io.Discard, f)
		return err
	})
}
