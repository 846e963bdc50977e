package text

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/perkv/perkv"
)

// CheckKey refuses a key as the database would, without opening one.
func CheckKey(key []byte) error {
	if len(key) == 0 {
		return fmt.Errorf("%w: a key has 1 to %d bytes", perkv.ErrEmptyKey, perkv.MaxKeySize)
	}
	if len(key) > perkv.MaxKeySize {
		return fmt.Errorf("key %w: it has %d bytes, and the limit is %d", perkv.ErrTooLarge, len(key), perkv.MaxKeySize)
	}
	return nil
}

// CheckValue is [CheckKey] for a value.
func CheckValue(value []byte) error {
	if len(value) > perkv.MaxValueSize {
		return fmt.Errorf("value %w: the limit is %d MiB; split it among several keys", perkv.ErrTooLarge, perkv.MaxValueSize>>20)
	}
	return nil
}

// ParseField reads back what [Field] shows.
func ParseField(typed string) ([]byte, error) {
	if !strings.HasPrefix(typed, `"`) {
		return []byte(typed), nil
	}
	s, err := strconv.Unquote(typed)
	if err != nil || !utf8.ValidString(typed) { // Unquote would replace what is not UTF-8
		return nil, fmt.Errorf(`%.40q is not a Go string, such as "a\x00b"`, typed)
	}
	return []byte(s), nil
}

// ParseTime reads a timestamp, an RFC 3339 time, or an age before now.
func ParseTime(s string, now time.Time) (perkv.Timestamp, error) {
	if ts, err := strconv.ParseUint(s, 10, 64); err == nil {
		return perkv.Timestamp(ts), nil
	}
	if t, err := time.Parse(time.RFC3339, s); err == nil {
		return perkv.TimestampAt(t), nil
	}
	if age, err := time.ParseDuration(s); err == nil && age >= 0 {
		return perkv.TimestampAt(now.Add(-age)), nil
	}
	return 0, errors.New("want a timestamp, a time such as 2006-01-02T15:04:05Z, or an age such as 5m")
}

// ParseLimit reads the most keys that a scan may return.
func ParseLimit(s string) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 {
		return 0, errors.New("want a whole number, 1 or more")
	}
	return n, nil
}
