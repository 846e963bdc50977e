//go:build cgo

package node

// With cgo, Pebble takes its memory from malloc, which loses about half as much
// again to fragmentation.
const pebbleShare = 16
