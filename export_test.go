package perkv

// OpenNode is Open with a file system or a clock of the test's choosing.
var OpenNode = open

// RestoreNode is RestoreDir in the same way.
var RestoreNode = restoreDir
