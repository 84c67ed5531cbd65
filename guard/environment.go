package main

import (
	"os"
	"slices"
	"strings"
)

// commandEnvironment is the guard's own environment, with the variables that describe the hold.
func commandEnvironment(o options, grant event, dataURL string) []string {
	dropped := []string{
		"LEASEHOLD_TOKEN", "LEASEHOLD_LOCK", "LEASEHOLD_LOCK_KEY", "LEASEHOLD_DATA", "LEASEHOLD_DATA_URL",
	}
	for _, f := range flags {
		if !f.inherited {
			dropped = append(dropped, f.variable())
		}
	}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(dropped, name)
	})
	if o.key != "" {
		env = append(env, "LEASEHOLD_LOCK_KEY="+o.key)
	}
	return append(env,
		"LEASEHOLD_TOKEN="+grant.Token,
		"LEASEHOLD_LOCK="+o.lock,
		"LEASEHOLD_DATA="+string(grant.Data),
		"LEASEHOLD_DATA_URL="+dataURL,
	)
}
