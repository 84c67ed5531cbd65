package main

import (
	"fmt"
	"os"
	"strings"
	"unicode"
)

// messageLine escapes control characters, since a message may quote text from a Lease.
func messageLine(text string) string {
	var line strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
			fmt.Fprintf(&line, `\u%04x`, r)
		} else {
			line.WriteRune(r)
		}
	}
	return "leasehold-guard: " + line.String() + "\n"
}

// A messenger prints on standard error in the background, so that a full pipe or a paused terminal
// never holds up a deadline. It drops a message that repeats the last, or that finds no room.
type messenger struct {
	lines chan string
	done  chan struct{}
	last  string
}

func startMessenger() *messenger {
	m := &messenger{lines: make(chan string, 64), done: make(chan struct{})}
	go func() {
		defer close(m.done)
		for line := range m.lines {
			os.Stderr.WriteString(line)
		}
	}()
	return m
}

func (m *messenger) say(format string, args ...any) {
	line := messageLine(fmt.Sprintf(format, args...))
	if line == m.last {
		return
	}
	m.last = line
	select {
	case m.lines <- line:
	default:
	}
}

// finish returns a channel that is closed once everything has been printed.
func (m *messenger) finish() <-chan struct{} {
	close(m.lines)
	return m.done
}

func (h holder) name() string {
	switch {
	case h.MinHold:
		return strings.TrimSuffix("its minimum hold until "+h.MinHoldUntil, " until ")
	case h.Kind == "lock-delay":
		return "its lock delay"
	case h.Durable:
		return fmt.Sprintf("owner %q", h.Owner)
	}
	return h.Identity
}

func heldBy(holders []holder) string {
	const shown = 3
	var names []string
	for _, h := range holders[:min(len(holders), shown)] {
		names = append(names, h.name())
	}
	switch {
	case len(holders) == 0:
		return ""
	case len(holders) > shown:
		return fmt.Sprintf(", held by %s and %d more", strings.Join(names, ", "), len(holders)-shown)
	}
	return ", held by " + strings.Join(names, ", ")
}
