// Package jsonl writes and reads keys and values as JSON Lines.
//
// Text is a JSON string, under "key" or "value". Any other bytes are in base64,
// under "key_base64" or "value_base64". What is written holds no character that a
// terminal would act on or hide.
package jsonl

import (
	"encoding/base64"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const binarySuffix = "_base64"

// isText is false for bytes that JSON cannot hold, and for those that nobody would read.
func isText(b []byte) bool {
	for _, c := range b {
		if c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
	}
	return utf8.Valid(b)
}

// An Object is a JSON object.
type Object map[string]any

// With adds bytes to o, as text or in base64, and returns o.
func (o Object) With(name string, b []byte) Object {
	if isText(b) {
		o[name] = string(b)
	} else {
		o[name+binarySuffix] = b
	}
	return o
}

// Append appends o as a line, with its names in order.
func (o Object) Append(dst []byte) ([]byte, error) {
	encoded, err := json.Marshal(o, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return append(escapeUnprintable(append(dst, encoded...), len(dst)), '\n'), err
}

// AppendPair appends the line of a key and its value. It is [Object.Append], made fast.
func AppendPair(dst, key, value []byte) []byte {
	dst = appendField(append(dst, '{'), "key", key)
	dst = appendField(append(dst, ','), "value", value)
	return append(dst, '}', '\n')
}

func appendField(dst []byte, name string, b []byte) []byte {
	if dst = append(append(dst, '"'), name...); !isText(b) {
		return append(base64.StdEncoding.AppendEncode(append(dst, binarySuffix+`":"`...), b), '"')
	}
	dst = append(dst, '"', ':')
	quoted, _ := jsontext.AppendQuote(dst, b) // fails only for what is not UTF-8
	return escapeUnprintable(quoted, len(dst))
}

// escapeUnprintable rewrites the JSON in b[from:], where JSON itself asks for less.
func escapeUnprintable(b []byte, from int) []byte {
	const del = 0x7F
	for from < len(b) && b[from] < del {
		from++
	}
	rest := string(b[from:])
	b = b[:from]
	for _, r := range rest {
		if strconv.IsPrint(r) {
			b = utf8.AppendRune(b, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			b = fmt.Appendf(b, `\u%04x`, unit)
		}
	}
	return b
}
