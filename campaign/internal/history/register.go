package history

import (
	"fmt"
	"math"
	"strings"

	"github.com/anishathalye/porcupine"
)

// A RegisterOp reads a register, writes it, or does both at once. A register
// starts at zero, and no value is written twice.
type RegisterOp struct {
	Call
	Reads, Writes bool
	// Saw counts only if the operation is known to have committed.
	Saw, Value uint64
}

var registerModel = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(state, input, _ any) (bool, any) {
		op, _ := input.(RegisterOp)
		legal := !op.Reads || op.Outcome == Unknown || state == op.Saw
		if op.Writes {
			return legal, op.Value
		}
		return legal, state
	},
}

// CheckRegister returns an error unless the history of one register is linearizable.
func CheckRegister(ops []RegisterOp) error {
	seen := map[uint64]bool{}
	for _, op := range ops {
		if op.Reads && op.Outcome == Committed {
			seen[op.Saw] = true
		}
	}
	var calls []porcupine.Operation
	for _, op := range ops {
		call := porcupine.Operation{Input: op, Call: int64(op.Began), Return: int64(op.Ended)}
		if op.Outcome == Unknown {
			call.Return = math.MaxInt64
		}
		// An unknown write that nobody saw explains nothing, and would double the search.
		if op.Outcome == Committed || op.Outcome == Unknown && op.Writes && seen[op.Value] {
			calls = append(calls, call)
		}
	}
	if porcupine.CheckOperations(registerModel, calls) {
		return nil
	}
	var b strings.Builder
	for _, op := range ops {
		if op.Outcome == Committed || op.Writes {
			fmt.Fprintf(&b, "\n  %+v", op)
		}
	}
	return fmt.Errorf("not linearizable:%s", &b)
}
