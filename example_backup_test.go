package perkv_test

import (
	"bytes"
	"context"
	"fmt"

	"github.com/perkv/perkv"
)

func ExampleDB_Backup() {
	ctx := context.Background()
	db, err := perkv.Open("", &perkv.Options{InMemory: true})
	exitOn(err)
	defer db.Close()
	put := func(key string) {
		exitOn(db.Update(ctx, func(tx *perkv.Txn) error { return tx.Put([]byte(key), []byte("ripe")) }))
	}

	var full, incremental bytes.Buffer
	put("pear")
	first, err := db.Backup(ctx, &full, nil)
	exitOn(err)
	put("plum")
	_, err = db.Backup(ctx, &incremental, &perkv.BackupOptions{Since: first.Timestamp})
	exitOn(err)

	empty, err := perkv.Open("", &perkv.Options{InMemory: true})
	exitOn(err)
	defer empty.Close()
	restored, err := empty.Restore(ctx, &full, &incremental)
	exitOn(err)
	fmt.Println(restored.Keys, "keys")
	// Output: 2 keys
}
