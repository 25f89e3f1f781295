package guest

// Export asks for the root file system.
type Export struct{}
