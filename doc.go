// Package perkv is an embedded key-value store with durable, serializable
// transactions, built on the design of TiKV's transaction layer.
//
// [Open] a directory, then run closures with [DB.Update] and [DB.View]:
//
//	db, err := perkv.Open("data", nil)
//	if err != nil {
//		return err
//	}
//	defer db.Close()
//
//	return db.Update(ctx, func(tx *perkv.Txn) error {
//		return tx.Put([]byte("pear"), []byte("ripe"))
//	})
//
// # Promises
//
//   - A commit that returned nil survives a power cut, and is seen by every
//     transaction begun afterwards.
//   - A transaction is atomic at any size.
//   - By default transactions are [Serializable], scans included.
//   - Update always makes progress, even on the hottest key.
//   - Readers never wait for a lock, and writers never wait for a reader.
//   - Slices passed in may be reused after the call, and slices returned are the
//     caller's to keep and change.
//
// # Things to know
//
//   - Update may run its closure more than once, so the closure should have no
//     effect outside its transaction, and should not itself call Update.
//   - What an Update closure reads is provisional until Update returns.
//   - A [DB] is safe for concurrent use. A [Txn] is not.
//   - Keys have 1 to [MaxKeySize] bytes, and values up to [MaxValueSize]. An
//     empty value is a value.
package perkv
