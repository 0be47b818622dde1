// This example sends tensors of one arena to another process by descriptor, as goxis sends them to
// larod, and checks that the jobs leak nothing.
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand"
	"os"
)

func main() {
	log.SetFlags(0)
	jobs := flag.Int("jobs", 1000, "how many jobs to run")
	directory := flag.String("directory", os.TempDir(), "where the arena's file goes")
	isService := flag.Bool("serve", false, "be the service")
	flag.Parse()
	var err error
	if *isService {
		err = serve()
	} else {
		err = runJobs(*directory, *jobs)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func runJobs(directory string, jobs int) (err error) {
	arena, err := NewArena(directory, 1<<28)
	if err != nil {
		return err
	}
	defer arena.Close()
	service, err := StartService()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, service.Close()) }()
	kept, err := arena.NewTensor(1, 1, 1)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, kept.Close()) }()

	// After a first job, the service has started.
	random := rand.New(rand.NewSource(1))
	if err := runJob(arena, service, random); err != nil {
		return err
	}
	before, err := measure(arena, kept, service)
	if err != nil {
		return err
	}
	heap := mallocBytes()
	for job := range jobs {
		if err := runJob(arena, service, random); err != nil {
			return fmt.Errorf("job %d: %w", job, err)
		}
	}
	after, err := measure(arena, kept, service)
	if err != nil {
		return err
	}
	fmt.Printf("before:%+v\nafter: %+v\n", before, after)
	heap = mallocBytes() - heap
	fmt.Printf("malloc has %d more bytes\n", heap)
	if after != before || heap > mallocSlack {
		return errors.New("the jobs have leaked")
	}
	fmt.Printf("%d jobs leaked nothing\n", jobs)
	return nil
}

// runJob has an image of a new size transposed, and that output transposed back.
func runJob(arena *Arena, service *Service, random *rand.Rand) (err error) {
	height, width := 1+random.Intn(480), 1+random.Intn(640)
	var tensors [3]*Tensor
	for at, dims := range [3][2]int{{height, width}, {width, height}, {height, width}} {
		if tensors[at], err = arena.NewTensor(dims[0], dims[1], 64); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, tensors[at].Close()) }()
	}
	pixels := make([]byte, height*width)
	random.Read(pixels)
	if err := tensors[0].CopyIn(pixels); err != nil {
		return err
	}
	for at := range 2 {
		if err := service.Transpose(tensors[at], tensors[at+1]); err != nil {
			return err
		}
	}
	back, err := tensors[2].CopyOut()
	if err == nil && !bytes.Equal(back, pixels) {
		err = errors.New("the image came back changed")
	}
	return err
}
