package server

import (
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A protoCodec calls the methods that kvproto generates. The standard codec gets
// to them only through reflection, and measures each message twice.
type protoCodec struct{}

type generated interface {
	Size() int
	MarshalToSizedBuffer([]byte) (int, error)
	Unmarshal([]byte) error
}

var standardCodec = encoding.GetCodecV2(proto.Name)

func (protoCodec) Name() string { return proto.Name }

func (protoCodec) Marshal(v any) (mem.BufferSlice, error) {
	m, ok := v.(generated)
	if !ok {
		return standardCodec.Marshal(v)
	}
	size := m.Size()
	if mem.IsBelowBufferPoolingThreshold(size) {
		b := make([]byte, size)
		_, err := m.MarshalToSizedBuffer(b)
		return mem.BufferSlice{mem.SliceBuffer(b)}, err
	}
	b := buffers.Get(size)
	_, err := m.MarshalToSizedBuffer(*b)
	return mem.BufferSlice{mem.NewBuffer(b, &buffers)}, err
}

func (protoCodec) Unmarshal(data mem.BufferSlice, v any) error {
	m, ok := v.(generated)
	if _, plain := v.(*wrapperspb.BytesValue); plain || !ok && data.Len() <= maxFields {
		return standardCodec.Unmarshal(data, v)
	} else if !ok {
		return errTooManyFields
	}
	// Not from the pool: some of kvproto's fields keep pointing into their input.
	b := data.Materialize()
	if err := checkFields(b, v); err != nil {
		return err
	}
	return m.Unmarshal(b)
}
