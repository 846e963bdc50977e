package server

import (
	"fmt"

	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// checkFields refuses, before it is decoded, a message with more than maxFields.
func checkFields(encoded []byte, message any) error {
	depth := 0
	if _, ok := message.(*tikvpb.BatchCommandsRequest); ok {
		depth = 2 // a batch holds requests, each of which holds a command
	}
	// A field takes two bytes at the least.
	if len(encoded) > 2*maxFields && countFields(encoded, depth) > maxFields {
		return fmt.Errorf("a message may have at most %d keys and other fields", maxFields)
	}
	return nil
}

// countFields stops at anything malformed, as decoding will.
func countFields(encoded []byte, depth int) (count int) {
	for len(encoded) > 0 && count <= maxFields {
		_, kind, size := protowire.ConsumeField(encoded)
		if size < 0 {
			break
		}
		if count++; kind == protowire.BytesType && depth > 0 {
			_, _, tag := protowire.ConsumeTag(encoded)
			inner, _ := protowire.ConsumeBytes(encoded[tag:])
			count += countFields(inner, depth-1)
		}
		encoded = encoded[size:]
	}
	return count
}
