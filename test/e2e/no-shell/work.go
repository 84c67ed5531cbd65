// Usage: work DURATION [stubborn]
// An app that knows nothing of locks. It says ten times a second that it works, for that long.
// A stubborn one works in a child of another session, and both ignore SIGTERM.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	duration, err := time.ParseDuration(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	if len(os.Args) > 2 {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
	}
	if len(os.Args) > 2 && os.Args[2] == "stubborn" {
		child := exec.Command(os.Args[0], os.Args[1], "child")
		child.Stdout = os.Stdout
		child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		if err := child.Run(); err != nil {
			log.Fatal(err)
		}
		return
	}
	for start := time.Now(); time.Since(start) < duration; time.Sleep(100 * time.Millisecond) {
		fmt.Println(time.Now().UTC().Format(time.RFC3339Nano), "working with token", os.Getenv("LEASEHOLD_TOKEN"))
	}
}
