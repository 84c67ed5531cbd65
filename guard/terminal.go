package main

import (
	"os/signal"
	"syscall"
	"unsafe"
)

// A terminalUse says how the command stands to the guard's controlling terminal.
type terminalUse int

const (
	// noTerminal gives the command a process group of its own, so it gets each signal only through
	// the guard.
	noTerminal terminalUse = iota
	// lentTerminal also makes that group the terminal's foreground job. It is for a guard that leads
	// its session, as in a container, where no other program needs the terminal.
	lentTerminal
	// sharedTerminal leaves the command in the guard's process group, as flock does. The shell that
	// made the group then decides who has the terminal, in a pipeline or in the background too.
	sharedTerminal
)

func openTerminal() (int, error) {
	return syscall.Open("/dev/tty", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
}

func ioctl(fd int, request uintptr, result unsafe.Pointer) bool {
	_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, uintptr(fd), request, uintptr(result))
	return errno == 0
}

func isTerminal(fd int) bool {
	return ioctl(fd, syscall.TCGETS, unsafe.Pointer(new(syscall.Termios)))
}

// chooseTerminalUse lends no terminal to a supervised command, because Ctrl-C must reach the guard
// between two runs.
func chooseTerminalUse(supervised bool) terminalUse {
	fd, err := openTerminal()
	if err != nil {
		return noTerminal
	}
	syscall.Close(fd)
	session, _, _ := syscall.RawSyscall(syscall.SYS_GETSID, 0, 0, 0)
	if int(session) == syscall.Getpid() && !supervised {
		return lentTerminal
	}
	return sharedTerminal
}

// prepare sets up the start of the command.
func (t terminalUse) prepare(sys *syscall.SysProcAttr) (err error) {
	sys.Setpgid = t != sharedTerminal
	if t != noTerminal {
		// The command inherits this. Ctrl-Z would leave the lock with a stopped command.
		signal.Ignore(syscall.SIGTSTP)
	}
	if t == lentTerminal {
		sys.Foreground = true
		sys.Ctty, err = openTerminal()
	}
	return err
}

// hasDelivered says whether a signal that the guard got is taken to come from the terminal, which
// has then sent it to the command as well.
func (t terminalUse) hasDelivered(s syscall.Signal) bool {
	if t != sharedTerminal || s != syscall.SIGINT && s != syscall.SIGQUIT && s != syscall.SIGWINCH {
		return false
	}
	fd, err := openTerminal()
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	var foreground int32
	return ioctl(fd, syscall.TIOCGPGRP, unsafe.Pointer(&foreground)) && int(foreground) == syscall.Getpgrp()
}
