package perkv_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"

	"github.com/perkv/perkv"
)

func Example() {
	dir, err := os.MkdirTemp("", "perkv-example-")
	exitOn(err)
	defer os.RemoveAll(dir)

	db, err := perkv.Open(dir, nil)
	exitOn(err)
	defer db.Close()

	ctx := context.Background()
	exitOn(db.Update(ctx, func(tx *perkv.Txn) error {
		return tx.Put([]byte("pear"), []byte("ripe"))
	}))
	exitOn(db.View(ctx, func(tx *perkv.Txn) error {
		value, err := tx.Get([]byte("pear"))
		if err != nil {
			return err
		}
		fmt.Printf("the pear is %s\n", value)
		return nil
	}))
	// Output: the pear is ripe
}

// Update runs its closure again after a conflict, so no increment is lost.
func ExampleDB_Update() {
	ctx, db := context.Background(), exampleDB("visits", "0")
	defer db.Close()

	increment := func(tx *perkv.Txn) error {
		value, err := tx.Get([]byte("visits"))
		if err != nil {
			return err
		}
		n, err := strconv.Atoi(string(value))
		if err != nil {
			return err
		}
		return tx.Put([]byte("visits"), []byte(strconv.Itoa(n+1)))
	}
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { exitOn(db.Update(ctx, increment)) })
	}
	wg.Wait()

	exitOn(db.View(ctx, func(tx *perkv.Txn) error {
		value, err := tx.Get([]byte("visits"))
		fmt.Printf("%s visits\n", value)
		return err
	}))
	// Output: 50 visits
}

func ExampleDB_View() {
	db := exampleDB("pear", "ripe")
	defer db.Close()

	exitOn(db.View(context.Background(), func(tx *perkv.Txn) error {
		for _, key := range []string{"pear", "plum"} {
			switch value, err := tx.Get([]byte(key)); {
			case errors.Is(err, perkv.ErrNotFound):
				fmt.Printf("there is no %s\n", key)
			case err != nil:
				return err
			default:
				fmt.Printf("the %s is %s\n", key, value)
			}
		}
		return nil
	}))
	// Output:
	// the pear is ripe
	// there is no plum
}

// Begin leaves a conflict to the caller.
func ExampleDB_Begin() {
	ctx, db := context.Background(), exampleDB()
	defer db.Close()

	ann, err := db.Begin(ctx)
	exitOn(err)
	bob, err := db.Begin(ctx)
	exitOn(err)
	exitOn(ann.Put([]byte("seat/12A"), []byte("ann")))
	exitOn(bob.Put([]byte("seat/12A"), []byte("bob")))

	fmt.Println("ann:", ann.Commit())
	if conflict, ok := errors.AsType[*perkv.ConflictError](bob.Commit()); ok {
		fmt.Printf("bob: conflict on %s\n", conflict.Key)
	}
	// Output:
	// ann: <nil>
	// bob: conflict on seat/12A
}

func ExampleTxn_Scan() {
	db := exampleDB("fruit/pear", "3", "fruit/apple", "5", "nut/pecan", "8")
	defer db.Close()

	exitOn(db.View(context.Background(), func(tx *perkv.Txn) error {
		for pair, err := range tx.Scan(perkv.Prefix([]byte("fruit/"))) {
			if err != nil {
				return err
			}
			fmt.Printf("%s: %s\n", pair.Key, pair.Value)
		}
		return nil
	}))
	// Output:
	// fruit/apple: 5
	// fruit/pear: 3
}

// ErrKeyExists may come as late as the commit, so test what Update returns.
func ExampleTxn_Insert() {
	db := exampleDB("user/ann", "Ann Lee")
	defer db.Close()

	for _, key := range []string{"user/ann", "user/ann2"} {
		err := db.Update(context.Background(), func(tx *perkv.Txn) error {
			return tx.Insert([]byte(key), []byte("Ann Roy"))
		})
		if errors.Is(err, perkv.ErrKeyExists) {
			fmt.Println(key, "is taken")
			continue
		}
		exitOn(err)
		fmt.Println(key, "created")
	}
	// Output:
	// user/ann is taken
	// user/ann2 created
}

// Buyers queue for the lock instead of conflicting, and each sees what the one
// before it left.
func ExampleTxn_GetForUpdate() {
	db := exampleDB("ticket", "free")
	defer db.Close()

	buy := func(tx *perkv.Txn) (bought bool, err error) {
		defer tx.Rollback() //nolint:errcheck // harmless after Commit
		state, err := tx.GetForUpdate([]byte("ticket"))
		if err != nil || string(state) != "free" {
			return false, err
		}
		if err := tx.Put([]byte("ticket"), []byte("sold")); err != nil {
			return false, err
		}
		return true, tx.Commit()
	}
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			tx, err := db.Begin(context.Background())
			exitOn(err)
			bought, err := buy(tx)
			exitOn(err)
			fmt.Println("bought:", bought)
		})
	}
	wg.Wait()
	// Unordered output:
	// bought: true
	// bought: false
	// bought: false
}

func ExampleAsOf() {
	ctx, db := context.Background(), exampleDB("pear", "green")
	defer db.Close()

	var before perkv.Timestamp // or perkv.TimestampAt(a wall time)
	exitOn(db.Update(ctx, func(tx *perkv.Txn) error {
		before = tx.StartTS()
		return tx.Put([]byte("pear"), []byte("ripe"))
	}))

	show := func(tx *perkv.Txn) error {
		value, err := tx.Get([]byte("pear"))
		fmt.Printf("%s\n", value)
		return err
	}
	exitOn(db.View(ctx, show, perkv.AsOf(before)))
	exitOn(db.View(ctx, show))
	// Output:
	// green
	// ripe
}

// exampleDB returns a database in memory that holds the given keys and values.
func exampleDB(pairs ...string) *perkv.DB {
	db, err := perkv.Open("", &perkv.Options{InMemory: true})
	exitOn(err)
	exitOn(db.Update(context.Background(), func(tx *perkv.Txn) error {
		for i := 0; i < len(pairs); i += 2 {
			if err := tx.Put([]byte(pairs[i]), []byte(pairs[i+1])); err != nil {
				return err
			}
		}
		return nil
	}))
	return db
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
