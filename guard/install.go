package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// ownProgram is this program's file, even if it has been replaced or deleted since it started.
const ownProgram = "/proc/self/exe"

// install copies this program to path. The copy is renamed into place, so nobody can run half of
// it, and an earlier copy may still be running.
func install(path string) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("can't install the guard as %s: %w", path, err)
		}
	}()
	source, err := os.Open(ownProgram)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.CreateTemp(filepath.Dir(path), ".leasehold-guard")
	if err != nil {
		return err
	}
	defer os.Remove(target.Name())
	_, err = io.Copy(target, source)
	if err = errors.Join(err, target.Chmod(0o755), target.Close()); err != nil {
		return err
	}
	return os.Rename(target.Name(), path)
}
