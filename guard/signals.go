package main

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
)

var stopSignals = []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}

var forwardedSignals = slices.Concat(stopSignals, []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH})

// catchSignals delivers the signals that the command is to get. One that this process inherited as
// ignored, as under nohup, stays so, and the command inherits that.
func catchSignals() <-chan os.Signal {
	caught := make(chan os.Signal, 64)
	for _, s := range forwardedSignals {
		if !signal.Ignored(s) {
			signal.Notify(caught, s)
		}
	}
	// Ctrl-Z would stop this process but not the window, and a closed standard error would kill it.
	// These are caught and dropped, because a child would inherit them if they were ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTSTP, syscall.SIGPIPE)
	return caught
}
