// Package mvcc holds the rules of the transaction protocol, one step to a file.
//
// A command is a function from a [Snapshot] to a list of modifications. It does
// no I/O of its own, reads no clock and takes no lock; package store sees to
// those. Every command may be repeated, or arrive long after its transaction
// has ended, and still does the right thing.
//
// # A key's life
//
// A transaction with start timestamp 10 sets pear and commits at 12:
//
//	              lock family         write family
//	prewrite      pear: put, by 10
//	commit at 12                      pear@12: put, by 10
//
// A reader at 11 finds no record at or below 11. One at 15 finds pear@12. One
// that comes between the two steps meets the lock, and cannot know the answer
// until it learns the transaction's fate. Every lock names the transaction's
// primary key, and what lies on the primary is that fate: a commit record, a
// Rollback record, or a lock that anyone may roll back once its TTL is over.
//
// Async commit and one-phase commit skip the trip for a commit timestamp. The
// store works one out instead, above every read it has served.
//
// # Invariants
//
//   - A transaction never both commits and rolls back on one key.
//   - A Put or Delete is committed only over the version that its transaction
//     could see, or under a pessimistic lock.
//   - A long value exists exactly as long as a lock or write record refers to it.
//   - On an error a command returns no modifications, unless its comment says so.
package mvcc
