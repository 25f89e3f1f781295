//go:build linux

package agent

// trustEnv returns the variables that make programs trust the host's authority.
func trustEnv() map[string]string { return nil }
