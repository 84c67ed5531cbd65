// The driver of the Go client. ../../README.md describes its protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"leasehold.dev/leasehold"
)

type fields = map[string]any

type command struct {
	ID, Op, URL, Name, Target, Hold         string
	Key, Mode, Owner, Value, Token          *string
	WaitSeconds, TTLSeconds, MinHoldSeconds *float64
	Priority                                *int
	BoundTo                                 *leasehold.Object
	Locks                                   []leasehold.SetMember
	Patch                                   map[string]*string
}

// window is what a hold and a shard have in common.
type window interface {
	Context() context.Context
	GraceContext() context.Context
	Remaining() time.Duration
}

type held struct {
	window
	finish func()
}

var (
	output         sync.Mutex
	holds, cancels sync.Map
	lastHold       atomic.Int64
)

func main() {
	for input := json.NewDecoder(os.Stdin); ; {
		var c command
		if input.Decode(&c) != nil {
			return
		}
		ctx, cancel := context.WithCancel(context.Background())
		cancels.Store(c.ID, cancel)
		go func() {
			if done, err := c.run(ctx); err != nil {
				c.emit("error", describe(err))
			} else if done != nil {
				c.emit("done", done)
			}
		}()
	}
}

func (c command) emit(event string, line fields) {
	output.Lock()
	defer output.Unlock()
	line["id"], line["event"] = c.ID, event
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		panic(err)
	}
}

func describe(err error) fields {
	var e *leasehold.Error
	switch {
	case errors.As(err, &e):
		return fields{"code": e.Code, "message": e.Error(), "reason": orNull(e.Reason), "field": orNull(e.Field), "holders": identities(e.Holders)}
	case errors.Is(err, context.Canceled):
		return fields{"code": "cancelled"}
	}
	return fields{"message": err.Error()}
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func identities(holders []leasehold.Holder) []string {
	names := []string{}
	for _, holder := range holders {
		names = append(names, holder.Identity)
	}
	return names
}

func add[T any](options *[]leasehold.Option, value *T, option func(T) leasehold.Option) {
	if value != nil {
		*options = append(*options, option(*value))
	}
}

func inSeconds(option func(time.Duration) leasehold.Option) func(float64) leasehold.Option {
	return func(seconds float64) leasehold.Option { return option(time.Duration(seconds * 1e9)) }
}

func (c command) options() (options []leasehold.Option) {
	if c.Op == "tryAcquire" {
		options = append(options, leasehold.Wait(0))
	}
	if c.Mode != nil && *c.Mode == "shared" {
		options = append(options, leasehold.Shared())
	}
	add(&options, c.WaitSeconds, inSeconds(leasehold.Wait))
	add(&options, c.TTLSeconds, inSeconds(leasehold.TTL))
	add(&options, c.MinHoldSeconds, inSeconds(leasehold.MinHold))
	add(&options, c.Key, leasehold.Key)
	add(&options, c.Owner, leasehold.Owner)
	add(&options, c.Value, leasehold.Value)
	add(&options, c.Priority, leasehold.Priority)
	add(&options, c.BoundTo, leasehold.BoundTo)
	add(&options, (*leasehold.Token)(c.Token), leasehold.WithToken)
	return options
}

// announce reports a hold's events, and returns a channel that "finish" closes.
func (c command) announce(w window, granted fields) <-chan struct{} {
	name := fmt.Sprint("hold-", lastHold.Add(1))
	finished, finish := context.WithCancel(context.Background())
	holds.Store(name, held{w, finish})
	granted["hold"] = name
	c.emit("granted", granted)
	for event, ctx := range map[string]context.Context{"stop": w.Context(), "ended": w.GraceContext()} {
		context.AfterFunc(ctx, func() {
			why := describe(context.Cause(ctx))
			c.emit(event, fields{"hold": name, "code": why["code"], "reason": why["reason"]})
		})
	}
	return finished.Done()
}

func (c command) announceHold(h *leasehold.Hold) <-chan struct{} {
	var locks []fields
	for _, member := range h.Locks {
		locks = append(locks, fields{"name": member.Name, "token": member.Token})
	}
	return c.announce(h, fields{"token": h.Token, "key": orNull(h.Key), "mode": h.Mode, "data": h.Data(), "locks": locks})
}

func (c command) runOnHold(ctx context.Context, h held) (fields, error) {
	hold, _ := h.window.(*leasehold.Hold)
	switch c.Op {
	case "remaining":
		return fields{"ms": h.Remaining().Seconds() * 1000}, nil
	case "finish":
		h.finish()
		return fields{}, nil
	case "renew":
		return fields{}, hold.Renew(ctx)
	case "release":
		return fields{}, hold.Release()
	case "setData":
		set, remove := map[string]string{}, []string{}
		for name, value := range c.Patch {
			if value == nil {
				remove = append(remove, name)
			} else {
				set[name] = *value
			}
		}
		err := hold.SetData(ctx, set, remove...)
		return fields{"data": hold.Data()}, err
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}

func member(m leasehold.Member) fields {
	return fields{"identity": m.Identity, "value": orNull(m.Value), "shards": m.Shards}
}

// run returns the fields of "done", or nil if the command has no such event.
func (c command) run(ctx context.Context) (fields, error) {
	if h, ok := holds.Load(c.Hold); ok {
		return c.runOnHold(ctx, h.(held))
	}
	if cancel, ok := cancels.Load(c.Target); ok {
		cancel.(context.CancelFunc)()
		return fields{}, nil
	}
	client, err := leasehold.New(c.URL)
	if err != nil {
		return nil, err
	}
	options := c.options()
	switch c.Op {
	case "acquire", "tryAcquire", "acquireAll":
		var hold *leasehold.Hold
		if c.Op == "acquireAll" {
			hold, err = client.AcquireAll(ctx, c.Locks, options...)
		} else {
			hold, err = client.Acquire(ctx, c.Name, options...)
		}
		if err == nil {
			c.announceHold(hold)
		} else if c.Op == "tryAcquire" && (errors.Is(err, leasehold.ErrBusy) || errors.Is(err, leasehold.ErrSuspended)) {
			return fields{}, nil
		}
		return nil, err
	case "lead":
		return fields{}, client.Lead(ctx, c.Name, func(_ context.Context, h *leasehold.Hold) error {
			<-c.announceHold(h)
			return nil
		}, options...)
	case "join":
		return fields{}, client.Join(ctx, c.Name, func(_ context.Context, s *leasehold.Shard) error {
			<-c.announce(s, fields{"token": s.Token, "shard": s.Number})
			return nil
		}, options...)
	case "state":
		s, err := client.State(ctx, c.Name, options...)
		return fields{"holders": identities(s.Holders), "waiters": identities(s.Waiters), "data": s.Data}, err
	case "election":
		s, err := client.Election(ctx, c.Name)
		return fields{"leader": orNull(s.Leader), "value": orNull(s.Value)}, err
	case "group":
		s, err := client.Group(ctx, c.Name, options...)
		members := []fields{}
		for _, m := range s.Members {
			members = append(members, member(m))
		}
		done := fields{"shards": s.Shards, "members": members, "shard": s.Shard}
		if s.Owner != nil {
			done["owner"] = member(*s.Owner)
		}
		return done, err
	case "acquireDurable":
		h, err := client.AcquireDurable(ctx, c.Name, *c.Owner, options...)
		if err != nil {
			return nil, err
		}
		return fields{"token": h.Token, "data": h.Data, "ms": h.Remaining().Seconds() * 1000}, nil
	case "releaseDurable":
		return fields{}, client.ReleaseDurable(ctx, c.Name, *c.Owner, options...)
	}
	return nil, fmt.Errorf("unknown op %q", c.Op)
}
