//go:build !linux

package memengine

func mapSlab(size int, _ bool) ([]byte, error) { return make([]byte, size), nil }

func unmapSlab([]byte) error { return nil }
