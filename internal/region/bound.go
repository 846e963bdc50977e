package region

import "github.com/perkv/perkv/internal/codec"

// EncodeBound returns a key in the memcomparable form in which clients know the
// bounds of regions. An empty one stays so.
func EncodeBound(key []byte) []byte {
	if len(key) == 0 {
		return nil
	}
	return codec.AppendKey(nil, key)
}

// DecodeBound is the inverse of EncodeBound.
func DecodeBound(bound []byte) ([]byte, error) {
	if len(bound) == 0 {
		return nil, nil
	}
	return codec.DecodeKey(nil, bound)
}
