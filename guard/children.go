package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"unsafe"
)

// adoptOrphans makes this process the parent of every descendant whose own parent exits. It also
// checks that descendants can be listed, since without that they couldn't be stopped.
func adoptOrphans() error {
	const setChildSubreaper = 36
	if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 1, 0); errno != 0 {
		return fmt.Errorf("can't adopt the command's orphans: %w", errno)
	}
	if _, err := os.Readlink("/proc/self"); err != nil {
		return fmt.Errorf("the guard needs /proc to find the command's processes: %w", err)
	}
	return nil
}

// reapOrphans does the duty of a container's process 1, for as long as the guard lives.
func reapOrphans() {
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	for {
		if pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WALL, nil); pid <= 0 && err != syscall.EINTR {
			<-exited
		}
	}
}

// awaitExits reaps every child. It sends the exit code of the child `first`, and closes the channel
// once no child is left.
func awaitExits(first int) <-chan int {
	exits := make(chan int)
	go func() {
		defer close(exits)
		for {
			var status syscall.WaitStatus
			pid, err := syscall.Wait4(-1, &status, syscall.WALL, nil)
			if err == syscall.ECHILD {
				return
			}
			if err != nil || pid != first {
				continue
			}
			first = 0
			if status.Signaled() {
				exits <- signalCode(status.Signal())
			} else {
				exits <- status.ExitStatus()
			}
		}
	}()
	return exits
}

func setProcessName(name string) {
	text := append([]byte(name), 0)
	syscall.RawSyscall(syscall.SYS_PRCTL, syscall.PR_SET_NAME, uintptr(unsafe.Pointer(&text[0])), 0)
}
