package jsonl

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/perkv/perkv"
	"github.com/perkv/perkv/internal/text"
)

// maxLine has room for the largest pair with every byte escaped.
const maxLine = len(`\u0000`)*(perkv.MaxKeySize+perkv.MaxValueSize) + 1<<10

// A LineError is a line that is not a pair.
type LineError struct {
	Line int
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Read gives put the pair on each line that is not blank, and returns how many it
// gave. The bytes are valid only during the call.
//
// Whatever could be read in two ways is refused, and so is a field that would be
// dropped: the input may be someone's only copy.
func Read(in io.Reader, put func(key, value []byte) error) (pairs int64, err error) {
	// This follows a byte order mark, and without one changes nothing.
	lines := bufio.NewReader(transform.NewReader(bufio.NewReaderSize(in, 256<<10), unicode.BOMOverride(transform.Nop)))
	var p parser
	var buffer []byte
	for number, more := 1, true; more; number++ {
		switch buffer, err = readLine(buffer[:0], lines); {
		case errors.Is(err, io.EOF):
			more = false
		case errors.Is(err, bufio.ErrBufferFull):
			return pairs, &LineError{number, fmt.Errorf("line %w: the limit is %d MiB", perkv.ErrTooLarge, maxLine>>20)}
		case err != nil:
			return pairs, err
		}
		// Each of several files that were joined may have begun with a byte order mark.
		line := bytes.TrimSpace(bytes.TrimPrefix(buffer, []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if err := p.parse(line); err != nil {
			return pairs, &LineError{number, err}
		}
		if err := put(p.key.data, p.value.data); err != nil {
			return pairs, err
		}
		pairs++
	}
	return pairs, nil
}

// readLine appends a line of up to about maxLine bytes. A [bufio.Scanner] would
// search a long line again from its start after every read.
func readLine(dst []byte, lines *bufio.Reader) ([]byte, error) {
	for {
		part, err := lines.ReadSlice('\n')
		if dst = append(dst, part...); !errors.Is(err, bufio.ErrBufferFull) || len(dst) > maxLine {
			return dst, err
		}
	}
}

type parser struct {
	input      bytes.Buffer
	decoder    jsontext.Decoder
	key, value field
	scratch    []byte
}

type field struct {
	data  []byte
	found bool
}

var errShape = errors.New(`want one object on each line, such as {"key":"pear","value":"ripe"}`)

func (p *parser) parse(line []byte) error {
	if !utf8.Valid(line) {
		return errors.New("not UTF-8: save the file as UTF-8, and give other bytes in key_base64 or value_base64")
	}
	p.input = *bytes.NewBuffer(line)
	p.decoder.Reset(&p.input, jsontext.AllowDuplicateNames(true)) // readField says it better
	p.key.found, p.value.found = false, false
	if open, err := p.decoder.ReadToken(); err != nil || open.Kind() != '{' {
		return errShape
	}
	for p.decoder.PeekKind() != '}' {
		if err := p.readField(); err != nil {
			return err
		}
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return explain(err)
	}
	switch rest := line[p.decoder.InputOffset():]; {
	case bytes.HasPrefix(rest, []byte("\r")):
		return errors.New("a CR alone does not end a line: save the file with LF or CRLF")
	case len(rest) > 0:
		return errShape
	case !p.key.found:
		return errors.New(`it has no "key"`)
	case !p.value.found:
		return errors.New(`it has no "value"`)
	}
	return errors.Join(text.CheckKey(p.key.data), text.CheckValue(p.value.data))
}

func (p *parser) readField() error {
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return explain(err)
	}
	p.scratch, _ = jsontext.AppendUnquote(p.scratch[:0], raw) // the decoder has checked it
	stem, binary := bytes.CutSuffix(p.scratch, []byte(binarySuffix))
	name, f := "key", &p.key
	switch string(stem) {
	case "key":
	case "value":
		name, f = "value", &p.value
	default:
		return fmt.Errorf("unknown field %.40q: want key or key_base64, and value or value_base64", p.scratch)
	}
	if f.found {
		return fmt.Errorf("it has more than one %s", name)
	}
	if raw, err = p.decoder.ReadValue(); err != nil {
		return explain(err)
	}
	if f.found = true; raw.Kind() != '"' {
		return fmt.Errorf("the %s must be a string, and not %s", name, text.Brief(raw))
	}
	if !binary {
		f.data, err = jsontext.AppendUnquote(f.data[:0], raw)
		return err
	}
	p.scratch, _ = jsontext.AppendUnquote(p.scratch[:0], raw)
	if f.data, err = base64.StdEncoding.AppendDecode(f.data[:0], p.scratch); err != nil {
		return fmt.Errorf("%s%s: %w", name, binarySuffix, err)
	}
	return nil
}

// explain puts the decoder's error in terms of the line.
func explain(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("it is cut short: %w", errShape)
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok && e.Err != nil {
		return fmt.Errorf("not JSON at byte %d: %s", e.ByteOffset+1, strings.TrimPrefix(e.Err.Error(), "jsontext: "))
	}
	return err
}
