// What the jobs could leak, as the kernel and the C library count it.

package main

// #include <malloc.h>
// static size_t allocated(void) { return mallinfo2().uordblks; }
import "C"

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// Usage is the same before and after any number of jobs.
type Usage struct {
	Descriptors, ServiceDescriptors int
	ArenaBytes, StorageBytes        int
}

// measure trims the arena, of which kept is a tensor, and counts.
func measure(arena *Arena, kept *Tensor, service *Service) (Usage, error) {
	var stat syscall.Stat_t
	live, trimErr := arena.Trim()
	statErr := syscall.Fstat(int(kept.File.Fd()), &stat)
	ours, ourErr := descriptors(os.Getpid())
	theirs, theirErr := descriptors(service.process.Process.Pid)
	usage := Usage{ours, theirs, live, int(stat.Blocks) * 512}
	return usage, errors.Join(trimErr, statErr, ourErr, theirErr)
}

// descriptors leaves out the two of Go's poller, which the runtime opens whenever it first needs them.
func descriptors(pid int) (int, error) {
	directory := fmt.Sprintf("/proc/%d/fd/", pid)
	entries, err := os.ReadDir(directory)
	count := 0
	for _, entry := range entries {
		target, _ := os.Readlink(directory + entry.Name())
		if target != "anon_inode:[eventpoll]" && target != "anon_inode:[eventfd]" {
			count++
		}
	}
	return count, err
}

// mallocSlack covers Go's threads. One lost block in each of a thousand jobs would be more.
const mallocSlack = 24 << 10

// mallocBytes also counts what Go's runtime takes for each thread that it starts.
func mallocBytes() int { return int(C.allocated()) }
