package shell

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// Help describes the statements.
const Help = `NAME: begin [LEVEL] [pessimistic] [as of WHEN]
NAME: commit
NAME: rollback
[NAME:] get KEY [for update | for share]
[NAME:] put KEY VALUE
[NAME:] insert KEY VALUE
[NAME:] delete KEY
[NAME:] delete range BOUNDS
[NAME:] scan [BOUNDS] [reverse] [keys-only] [limit N]
history KEY
inspect KEY
help
exit

NAME    names a transaction; without one, the statement commits by itself
LEVEL   serializable (the default), snapshot, or read committed
WHEN    a timestamp, an RFC 3339 time, an age such as 5m, or a committed NAME
BOUNDS  any of: prefix P, start KEY (included), end KEY (left out)

Keys and values are single words or quoted Go strings: "two words", "\x00\n".
A word that starts with # begins a comment.
`

type verb int

const (
	verbBegin verb = iota
	verbCommit
	verbRollback
	verbGet
	verbGetForUpdate
	verbGetForShare
	verbPut
	verbInsert
	verbDelete
	verbDeleteRange
	verbScan
	verbHistory
	verbInspect
	verbHelp
	verbExit
)

// A statement is a parsed line.
type statement struct {
	txn        string // empty for autocommit
	verb       verb
	key, value []byte
	scan       text.Scan

	level       perkv.Isolation
	pessimistic bool
	asOf        string
}

var namePattern = regexp.MustCompile(`^\pL[\pL\pN_-]*$`)

// A parser consumes words. It keeps its first error, so that the grammar need
// not check each step.
type parser struct {
	words []word
	err   error
}

func parse(words []word) (statement, error) {
	var st statement
	if name, named := strings.CutSuffix(words[0].raw, ":"); named {
		if !namePattern.MatchString(name) {
			return st, fmt.Errorf("bad name %s: use a letter, then letters, digits, _ or -", text.Brief([]byte(name)))
		}
		st.txn, words = name, words[1:]
	}
	p := &parser{words: words}
	p.statement(&st)
	if len(p.words) > 0 {
		p.fail(fmt.Errorf("unexpected word %.40q: see help, or quote a key or value that has spaces", p.words[0].value))
	}
	return st, p.err
}

func (p *parser) statement(st *statement) {
	switch {
	case p.accept("begin"):
		st.verb = verbBegin
		p.needName(st, "begin")
		p.beginOptions(st)
	case p.accept("commit"):
		st.verb = verbCommit
		p.needName(st, "commit")
	case p.accept("rollback"):
		st.verb = verbRollback
		p.needName(st, "rollback")
	case p.accept("get"):
		st.verb, st.key = verbGet, p.key()
		if p.accept("for", "update") {
			st.verb = verbGetForUpdate
		} else if p.accept("for", "share") {
			st.verb = verbGetForShare
		}
	case p.accept("put"):
		st.verb, st.key, st.value = verbPut, p.key(), p.value()
	case p.accept("insert"):
		st.verb, st.key, st.value = verbInsert, p.key(), p.value()
	case p.accept("delete", "range"):
		st.verb = verbDeleteRange
		if len(p.words) == 0 {
			p.fail(errors.New(`delete range needs prefix, start or end; for the key itself write delete "range"`))
		}
		for p.bound(&st.scan) {
		}
	case p.accept("delete"):
		st.verb, st.key = verbDelete, p.key()
	case p.accept("scan"):
		st.verb = verbScan
		p.scanOptions(&st.scan)
	case p.accept("history"):
		st.verb, st.key = verbHistory, p.key()
		p.refuseName(st, "history")
	case p.accept("inspect"):
		st.verb, st.key = verbInspect, p.key()
		p.refuseName(st, "inspect")
	case p.accept("help"):
		st.verb = verbHelp
	case p.accept("exit"), p.accept("quit"):
		st.verb = verbExit
	default:
		p.fail(fmt.Errorf("unknown statement %.40q: help lists them", p.next("statement")))
	}
}

func (p *parser) needName(st *statement, keyword string) {
	if st.txn == "" {
		p.fail(fmt.Errorf("%s needs a transaction's name before it, as in \"a: %[1]s\"", keyword))
	}
}

func (p *parser) refuseName(st *statement, keyword string) {
	if st.txn != "" {
		p.fail(fmt.Errorf("%s looks past every transaction: leave out %q", keyword, st.txn+":"))
	}
}

func (p *parser) beginOptions(st *statement) {
	for {
		switch {
		case p.accept("serializable"):
			st.level = perkv.Serializable
		case p.accept("snapshot", "isolation"), p.accept("snapshot"):
			st.level = perkv.SnapshotIsolation
		case p.accept("read", "committed"):
			st.level = perkv.ReadCommitted
		case p.accept("pessimistic"):
			st.pessimistic = true
		case p.accept("as", "of"), p.accept("as-of"):
			if st.asOf = p.next("time"); st.asOf == "" {
				p.fail(errors.New("missing time"))
			}
		default:
			return
		}
	}
}

func (p *parser) scanOptions(s *text.Scan) {
	for {
		switch {
		case p.bound(s):
		case p.accept("reverse"):
			s.Reverse = true
		case p.accept("keys-only"):
			s.KeysOnly = true
		case p.accept("limit"):
			var err error
			if s.Limit, err = text.ParseLimit(p.next("limit")); err != nil {
				p.fail(fmt.Errorf("bad limit: %w", err))
			}
		default:
			return
		}
	}
}

// bound consumes one bound of a range, if one comes next.
func (p *parser) bound(s *text.Scan) bool {
	switch {
	case p.accept("prefix"):
		s.Prefix = p.next("prefix")
	case p.accept("start"):
		s.Start = p.next("start key")
	case p.accept("end"):
		s.End = p.next("end key")
	default:
		return false
	}
	return true
}

// accept consumes the keywords if they all come next, in any case.
func (p *parser) accept(keywords ...string) bool {
	for i, keyword := range keywords {
		if i == len(p.words) || !strings.EqualFold(p.words[i].raw, keyword) {
			return false
		}
	}
	p.words = p.words[len(keywords):]
	return true
}

func (p *parser) next(what string) string {
	if len(p.words) == 0 {
		p.fail(fmt.Errorf("missing %s: help shows each statement's form", what))
		return ""
	}
	w := p.words[0]
	p.words = p.words[1:]
	return w.value
}

func (p *parser) key() []byte {
	key := []byte(p.next("key"))
	p.fail(text.CheckKey(key))
	return key
}

func (p *parser) value() []byte {
	value := []byte(p.next("value"))
	p.fail(text.CheckValue(value))
	return value
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}
