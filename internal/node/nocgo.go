//go:build !cgo

package node

// Without cgo, Pebble is on the Go heap.
const pebbleShare = 12
