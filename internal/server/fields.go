package server

import (
	"fmt"
	"reflect"

	"github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/pingcap/kvproto/pkg/pdpb"
	"github.com/pingcap/kvproto/pkg/tikvpb"
	"google.golang.org/protobuf/encoding/protowire"
)

var errTooManyFields = fmt.Errorf("a message may have at most %d keys and other fields", maxFields)

// checkFields refuses, before it is decoded, a message that may have more than maxFields.
func checkFields(encoded []byte, message any) error {
	if len(encoded) <= maxFields {
		return nil
	}
	count := len(encoded) // the most that it can have, for a kind that has no need to be large
	switch reflect.TypeOf(message).Elem().PkgPath() {
	case reflect.TypeFor[tikvpb.BatchCommandsRequest]().PkgPath():
		count = countFields(encoded, inBatch)
	case reflect.TypeFor[kvrpcpb.Context]().PkgPath(), reflect.TypeFor[pdpb.RequestHeader]().PkgPath():
		count = countFields(encoded, inCommand)
	}
	if count > maxFields {
		return errTooManyFields
	}
	return nil
}

// A batch holds requests, each of which holds a command.
const (
	inCommand = iota
	inRequest
	inBatch
)

// countFields stops at anything malformed, as decoding will. What can hide lists
// within it counts by the byte.
func countFields(encoded []byte, level int) (count int) {
	const requests, context, coprocessor = 1, 1, 22
	for len(encoded) > 0 && count <= maxFields {
		field, kind, size := protowire.ConsumeField(encoded)
		if size < 0 {
			break
		}
		switch count++; {
		case kind != protowire.BytesType, level == inCommand && field != context:
		case level == inBatch && field == requests, level == inRequest && field != coprocessor:
			_, _, tag := protowire.ConsumeTag(encoded)
			inner, _ := protowire.ConsumeBytes(encoded[tag:])
			count += countFields(inner, level-1)
		default:
			count += size
		}
		encoded = encoded[size:]
	}
	return count
}
