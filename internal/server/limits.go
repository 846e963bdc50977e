package server

import "time"

// The limits that docs/compatibility.md states.
const (
	maxConnections = 4096
	// maxStreams bounds the calls on one connection.
	maxStreams = 1024
	// maxMessage fits a batch of several of the largest writes.
	maxMessage = 128 << 20
	// maxWrite fits the largest value, with its key and the rest of a batch.
	maxWrite = 9 << 20
	// maxReplyBytes and maxReplyRows bound the answer to one read.
	maxReplyBytes = 64 << 20
	maxReplyRows  = 1 << 20
	// maxBulkReads is how many reads of several keys run at once.
	maxBulkReads = 16
	// maxRunning is how many requests of one batch stream run at once.
	maxRunning = 1024
	// maxUnsent is how many bytes of replies a stream may have waiting before it is dropped.
	maxUnsent = 256 << 20

	// maxEarly is how far ahead of the oracle a timestamp may be. Its request waits.
	maxEarly = time.Second

	handshakeTimeout = 10 * time.Second
	// writeTimeout drops a client that has stopped reading.
	writeTimeout = 30 * time.Second
)
