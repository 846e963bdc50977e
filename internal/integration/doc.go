// Package integration has only tests: those of collection and the in-memory
// engine that need every layer at once.
package integration
