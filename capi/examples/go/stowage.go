// The part of libstowage that a client of an accelerator service needs.

package main

/*
#cgo pkg-config: stowage
#include <stdlib.h>
#include <stowage.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"unsafe"
)

// call runs one stowage function. The message of a failure belongs to the thread that made the
// call, so the goroutine stays on that until it has the message.
func call(function func() C.stowage_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if function() != C.STOWAGE_OK {
		return errors.New(C.GoString(C.stowage_error_message()))
	}
	return nil
}

// An Arena holds any number of tensors in one temporary file.
type Arena struct{ handle *C.stowage_arena }

// NewArena makes the file in a directory. It has no name, and takes no storage yet.
func NewArena(directory string, capacity int) (*Arena, error) {
	options := C.stowage_arena_options{
		struct_size: C.sizeof_stowage_arena_options,
		store:       C.STOWAGE_STORE_TMPFILE,
		capacity:    C.size_t(capacity),
		directory:   C.CString(directory),
	}
	defer C.free(unsafe.Pointer(options.directory))
	var handle *C.stowage_arena
	err := call(func() C.stowage_status { return C.stowage_arena_create(&options, &handle) })
	if err != nil {
		return nil, err
	}
	return &Arena{handle}, nil
}

// Close frees the file. The arena's tensors must have been closed.
func (a *Arena) Close() {
	C.stowage_arena_destroy(a.handle)
	a.handle = nil
}

// Trim gives the storage of closed tensors back, and returns the bytes that are still allocated.
func (a *Arena) Trim() (int, error) {
	if err := call(func() C.stowage_status { return C.stowage_arena_trim(a.handle, nil) }); err != nil {
		return 0, err
	}
	stats := C.stowage_arena_stats{struct_size: C.sizeof_stowage_arena_stats}
	err := call(func() C.stowage_status { return C.stowage_arena_get_stats(a.handle, &stats) })
	return int(stats.live), err
}

// A Tensor is an image of bytes in an arena.
type Tensor struct {
	// File has a position of its own, which starts at the tensor.
	File   *os.File
	arena  *Arena
	data   unsafe.Pointer
	shape  C.stowage_shape
	offset C.uint64_t
}

// NewTensor allocates zeros, with each row padded to a multiple of rowAlign bytes.
func (a *Arena) NewTensor(height, width, rowAlign int) (*Tensor, error) {
	var (
		dims   = [...]C.size_t{C.size_t(height), C.size_t(width)}
		aligns = [...]C.size_t{0, C.size_t(rowAlign)}
		shape  C.stowage_shape
		data   unsafe.Pointer
		fd     C.int
		offset C.uint64_t
	)
	err := call(func() C.stowage_status {
		status := C.stowage_shape_init(C.STOWAGE_DTYPE_U8, 2, &dims[0], nil, &aligns[0], &shape)
		if status == C.STOWAGE_OK {
			status = C.stowage_alloc(a.handle, shape.size, aligns[1], C.STOWAGE_ALLOC_ZEROED, &data)
		}
		if status == C.STOWAGE_OK {
			status = C.stowage_reopen(a.handle, data, &fd, &offset)
		}
		return status
	})
	if err != nil {
		C.stowage_free(a.handle, data)
		return nil, fmt.Errorf("a tensor of %d by %d: %w", height, width, err)
	}
	return &Tensor{os.NewFile(uintptr(fd), "tensor"), a, data, shape, offset}, nil
}

// Close frees the tensor, which the service must be done with.
func (t *Tensor) Close() error {
	data := t.data
	t.data = nil
	return errors.Join(t.File.Close(), call(func() C.stowage_status {
		return C.stowage_free(t.arena.handle, data)
	}))
}

// Layout gives the dimensions, and the bytes from one row to the next.
func (t *Tensor) Layout() Layout {
	return Layout{uint32(t.shape.dims[0]), uint32(t.shape.dims[1]), uint32(t.shape.pitches[1])}
}

// Rewind puts the file's position back at the tensor, after the service has advanced it.
func (t *Tensor) Rewind() error {
	_, err := t.File.Seek(int64(t.offset), io.SeekStart)
	return err
}

// CopyIn sets the tensor from pixels without padding.
func (t *Tensor) CopyIn(pixels []byte) error {
	shape, first := t.shape, unsafe.Pointer(unsafe.SliceData(pixels))
	return call(func() C.stowage_status {
		return C.stowage_copy_in(&shape, t.data, first, C.size_t(len(pixels)))
	})
}

// CopyOut returns the tensor's pixels without padding.
func (t *Tensor) CopyOut() ([]byte, error) {
	pixels := make([]byte, t.shape.dims[0]*t.shape.dims[1])
	shape, first := t.shape, unsafe.Pointer(unsafe.SliceData(pixels))
	return pixels, call(func() C.stowage_status {
		return C.stowage_copy_out(&shape, t.data, first, C.size_t(len(pixels)))
	})
}
