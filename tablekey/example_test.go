package tablekey_test

import (
	"fmt"

	"github.com/perkv/perkv/tablekey"
)

func Example() {
	const users, byName = 7, 2
	key, value := tablekey.Index(users, byName, 42, tablekey.String("ann"))
	fmt.Println(tablekey.Decode(key))

	id, _ := tablekey.IndexedRow(key, value)
	fmt.Println(tablekey.Decode(tablekey.Row(users, id)))
	// Output:
	// table 7 index 2 ("ann", 42) <nil>
	// table 7 row 42 <nil>
}
