package perkv

// OpenNode is Open with a file system or a clock of the test's choosing.
var OpenNode = open
