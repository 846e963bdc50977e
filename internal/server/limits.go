package server

import "time"

// The limits that docs/compatibility.md states.
const (
	maxConnections = 4096
	// maxStreams bounds the calls on one connection.
	maxStreams = 1024
	// maxMessage fits a batch of several of the largest writes.
	maxMessage = 128 << 20
	// maxFields bounds the keys and the like in one message, since each takes far
	// more in memory than on the wire.
	maxFields = 1 << 20
	// A request on a batch stream is large from largeRequest bytes. Streams are not
	// read while maxLargeRequests bytes of those are under way.
	largeRequest     = 64 << 10
	maxLargeRequests = 2 * maxMessage
	// maxWrite fits the largest value, with its key and the rest of a batch.
	maxWrite = 9 << 20
	// maxReplyBytes and maxReplyRows bound the answer to one read.
	maxReplyBytes = 64 << 20
	maxReplyRows  = 1 << 20
	// maxHistoryBytes bounds the records that come with an error.
	maxHistoryBytes = 4 << 10
	// maxBulkReads is how many reads of several keys run at once, and
	// maxStreamBulkReads how many of them may be for one batch stream.
	maxBulkReads       = 16
	maxStreamBulkReads = 4
	// maxRunning is how many requests of one batch stream run at once.
	maxRunning = 1024
	// All streams together run at most sharedTurns requests, and ownTurns more each.
	sharedTurns, ownTurns = 4096, 4
	// A stream with backlog bytes of replies waiting starts no more reads. It is
	// dropped if it adds to them while all streams together have maxUnsent.
	backlog   = 4 << 20
	maxUnsent = 1 << 30

	// maxEarly is how far ahead of the oracle a timestamp may be. Its request waits.
	maxEarly = time.Second

	handshakeTimeout = 10 * time.Second
	// writeTimeout drops a client that has stopped reading.
	writeTimeout = 30 * time.Second
)
