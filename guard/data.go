package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	maxBodyBytes = 64 << 10
	// dataTimeout is longer than the sidecar takes to give up on the cluster.
	dataTimeout = 30 * time.Second
)

// A dataServer lets the command read and save its lock's data, at a loopback URL that only it is
// told. The sidecar's own routes won't do: they may be on a socket, and they answer with a hold.
type dataServer struct {
	sidecar sidecar
	address string
	current atomic.Pointer[servedHold]
}

type servedHold struct{ path, id string }

func startDataServer(s sidecar) (*dataServer, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("can't serve LEASEHOLD_DATA_URL: %w", err)
	}
	d := &dataServer{sidecar: s, address: listener.Addr().String()}
	server := http.Server{Handler: d, ReadTimeout: dataTimeout, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener)
	return d, nil
}

// serve returns a new URL for this hold. The URL of an earlier hold stops working.
func (d *dataServer) serve(id string) string {
	hold := &servedHold{path: "/" + rand.Text(), id: id}
	d.current.Store(hold)
	return "http://" + d.address + hold.path
}

func (d *dataServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	hold := d.current.Load()
	switch {
	case r.Header.Get("Origin") != "":
		sendProblem(w, http.StatusForbidden, "forbidden", "Browsers may not call this URL.")
	case hold == nil || strings.TrimSuffix(r.RequestURI, "/") != hold.path:
		sendProblem(w, http.StatusNotFound, "not-found", "Call LEASEHOLD_DATA_URL, with nothing added.")
	case r.Method == http.MethodGet:
		d.relay(w, r, holdPath(hold.id), nil)
	case r.Method == http.MethodPatch:
		body, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
		if err != nil {
			sendProblem(w, http.StatusBadRequest, "invalid", "The body can't be read: "+err.Error())
		} else if len(body) > maxBodyBytes {
			detail := fmt.Sprintf("The body must be at most %d bytes.", maxBodyBytes)
			sendProblem(w, http.StatusRequestEntityTooLarge, "too-large", detail)
		} else {
			d.relay(w, r, holdPath(hold.id)+"/data", body)
		}
	default:
		w.Header().Set("Allow", "GET, PATCH")
		sendProblem(w, http.StatusMethodNotAllowed, "method-not-allowed", "This URL takes GET, PATCH, not "+r.Method+".")
	}
}

// relay calls the sidecar, and answers with the hold's data or with the sidecar's refusal.
func (d *dataServer) relay(w http.ResponseWriter, r *http.Request, path string, body []byte) {
	ctx, cancel := context.WithTimeout(r.Context(), dataTimeout)
	defer cancel()
	status, answer, err := d.sidecar.call(ctx, r.Method, path, body)
	if err == nil && status == http.StatusOK {
		var hold event
		err = json.Unmarshal(answer, &hold)
		answer = hold.Data
	}
	if err != nil {
		sendProblem(w, http.StatusServiceUnavailable, "unavailable", d.sidecar.unreachable(err).Detail)
		return
	}
	sendJSON(w, status, answer)
}

func sendProblem(w http.ResponseWriter, status int, code, detail string) {
	body, _ := json.Marshal(map[string]any{
		"title": http.StatusText(status), "status": status, "code": code, "detail": detail,
	})
	sendJSON(w, status, body)
}

func sendJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/problem+json")
	if status == http.StatusOK {
		w.Header().Set("Content-Type", "application/json")
	}
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	w.Write(append(bytes.TrimSpace(body), '\n'))
}
