// A stand-in for an accelerator service, in a process of its own. It knows nothing of stowage: a job
// is two descriptors, and it uses read and write at their positions.

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// A Layout says how an image lies in its bytes.
type Layout struct{ Height, Width, Pitch uint32 }

// A Service transposes images.
type Service struct {
	process *exec.Cmd
	socket  *os.File
}

// StartService runs this program again, as the service.
func StartService() (*Service, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(ends[0]), "service"), os.NewFile(uintptr(ends[1]), "client")
	defer theirs.Close()
	process := exec.Command(program, "-serve")
	process.Stdin, process.Stderr = theirs, os.Stderr
	if err := process.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	return &Service{process, ours}, nil
}

// Close ends the service.
func (s *Service) Close() error { return errors.Join(s.socket.Close(), s.process.Wait()) }

// Transpose runs one job, and waits for it.
func (s *Service) Transpose(input, output *Tensor) error {
	var request bytes.Buffer
	layouts := [2]Layout{input.Layout(), output.Layout()}
	err := errors.Join(binary.Write(&request, binary.NativeEndian, layouts), input.Rewind(), output.Rewind())
	if err != nil {
		return err
	}
	rights := syscall.UnixRights(int(input.File.Fd()), int(output.File.Fd()))
	if err := syscall.Sendmsg(int(s.socket.Fd()), request.Bytes(), rights, nil, 0); err != nil {
		return fmt.Errorf("cannot send a job: %w", err)
	}
	if _, err := s.socket.Read(make([]byte, 1)); err != nil {
		return fmt.Errorf("the service did not answer: %w", err)
	}
	return nil
}

// serve answers the jobs on standard input until that is closed.
func serve() error {
	var layouts [2]Layout
	request, control := make([]byte, binary.Size(layouts)), make([]byte, syscall.CmsgSpace(2*4))
	for {
		size, controlSize, _, _, err := syscall.Recvmsg(syscall.Stdin, request, control, 0)
		if err != nil || size == 0 {
			return err
		}
		messages, err := syscall.ParseSocketControlMessage(control[:controlSize])
		if err != nil || len(messages) != 1 {
			return errors.New("a job has no descriptors")
		}
		fds, err := syscall.ParseUnixRights(&messages[0])
		if err != nil || len(fds) != 2 {
			return errors.New("a job needs two descriptors")
		}
		if err := binary.Read(bytes.NewReader(request[:size]), binary.NativeEndian, &layouts); err != nil {
			return err
		}
		input, output := os.NewFile(uintptr(fds[0]), "input"), os.NewFile(uintptr(fds[1]), "output")
		err = transpose(input, output, layouts[0], layouts[1])
		if err := errors.Join(err, input.Close(), output.Close()); err != nil {
			return err
		}
		if _, err := os.Stdin.Write([]byte{0}); err != nil {
			return err
		}
	}
}

func transpose(input io.Reader, output io.Writer, from, to Layout) error {
	if from.Height != to.Width || from.Width != to.Height {
		return errors.New("the output's dimensions are not the input's, swapped")
	}
	source, target := make([]byte, from.Height*from.Pitch), make([]byte, to.Height*to.Pitch)
	if _, err := io.ReadFull(input, source); err != nil {
		return err
	}
	for y := range from.Height {
		for x := range from.Width {
			target[x*to.Pitch+y] = source[y*from.Pitch+x]
		}
	}
	_, err := output.Write(target)
	return err
}
