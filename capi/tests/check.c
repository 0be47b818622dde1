// usage: tests [--except] [NAME...]
// Runs the named tests, or all the others, in the current directory. With no names it runs all.
//
// Some hosts empty the page cache now and then, which spoils counts of cached pages and of bytes
// read. A test that fails while that happens ends the program with EX_TEMPFAIL.

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sysexits.h>
#include <unistd.h>

enum { MOST_TESTS = 128 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MOST_TESTS];
static size_t test_count;

// The number after `name` in a file of the kernel's, or UINT64_MAX if there is none.
static uint64_t counter(const char *path, const char *name) {
    char text[16384] = {0};
    size_t size = 0;
    int fd = open(path, O_RDONLY);
    for (ssize_t more; (more = read(fd, text + size, sizeof text - 1 - size)) > 0;) {
        size += (size_t)more;
    }
    close(fd);
    const char *line = strstr(text, name);
    return line ? strtoull(line + strlen(name), NULL, 10) : UINT64_MAX;
}

void add_test(const char *name, void (*test)(void)) {
    CHECK(test_count < MOST_TESTS);
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

// The kernel's count of the pages that it has reclaimed with no shortage.
static uint64_t reclaimed_on_request(void) {
    return counter("/proc/vmstat", "\npgsteal_proactive ");
}

static uint64_t reclaimed_before_test;

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
    _exit(reclaimed_on_request() == reclaimed_before_test ? 1 : EX_TEMPFAIL);
}

void check_status(const char *file, int line, stowage_status got, stowage_status wanted,
                  const char *words) {
    if (got != wanted || !strstr(stowage_error_message(), words)) {
        fprintf(stderr, "wanted status %d with \"%s\", got %d with \"%s\"\n", (int)wanted, words,
                (int)got, stowage_error_message());
        fail(file, line, "the status or the message");
    }
    if (strstr(stowage_error_message(), "::")) {
        fail(file, line, "the message has a path from Rust");
    }
}

stowage_arena_options options_for(uint32_t store, size_t capacity) {
    stowage_arena_options options = {
        .struct_size = sizeof options, .store = store, .capacity = capacity};
    if (store == STOWAGE_STORE_TMPFILE || store == STOWAGE_STORE_SWAP) {
        options.directory = ".";
    }
    return options;
}

stowage_arena *make_arena(uint32_t store, size_t capacity) {
    stowage_arena_options options = options_for(store, capacity);
    stowage_arena *arena;
    OK(stowage_arena_create(&options, &arena));
    return arena;
}

unsigned char *allocate(stowage_arena *arena, size_t size) {
    void *block;
    OK(stowage_alloc(arena, size, 0, 0, &block));
    return block;
}

stowage_arena_stats stats_of(const stowage_arena *arena) {
    stowage_arena_stats stats = {.struct_size = sizeof stats};
    OK(stowage_arena_get_stats(arena, &stats));
    return stats;
}

stowage_pager_stats pager_stats(const stowage_pager *pager) {
    stowage_pager_stats stats = {.struct_size = sizeof stats};
    OK(stowage_pager_get_stats(pager, &stats));
    return stats;
}

stowage_view_info info_of(const stowage_view *view) {
    stowage_view_info info = {.struct_size = sizeof info};
    OK(stowage_view_get_info(view, &info));
    return info;
}

// Filling from `seed + n` gives the bytes that filling from `seed` has at position n.
static unsigned char pattern(size_t position) {
    return (unsigned char)(position + (position >> 8) * 7 + (position >> 16) * 13);
}

void fill(void *bytes, size_t size, size_t seed) {
    for (size_t at = 0; at < size; at++) {
        ((unsigned char *)bytes)[at] = pattern(seed + at);
    }
}

bool is_filled(const void *bytes, size_t size, size_t seed) {
    size_t at = 0;
    while (at < size && ((const unsigned char *)bytes)[at] == pattern(seed + at)) {
        at++;
    }
    return at == size;
}

bool is_all(const void *bytes, size_t size, unsigned char value) {
    const unsigned char *first = bytes;
    return size == 0 || (*first == value && memcmp(first, first + 1, size - 1) == 0);
}

void write_file(const char *path, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    CHECK(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
    CHECK(fdatasync(fd) == 0 && posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
    CHECK(close(fd) == 0);
}

void write_pattern(const char *path, size_t size, size_t seed) {
    void *bytes = malloc(size + 1);
    CHECK(bytes);
    fill(bytes, size, seed);
    write_file(path, bytes, size);
    free(bytes);
}

void write_safetensors(const char *path, const char *header, size_t data_size, size_t seed) {
    uint64_t length = strlen(header);
    size_t start = sizeof length + (size_t)length;
    char *bytes = malloc(start + data_size + 1);
    CHECK(bytes);
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, header, (size_t)length + 1);
    fill(bytes + start, data_size, seed);
    write_file(path, bytes, start + data_size);
    free(bytes);
}

size_t bytes_in_ram(const void *bytes, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), lead = (uintptr_t)bytes % page;
    size_t pages = (lead + size + page - 1) / page, resident = 0;
    unsigned char *flags = malloc(pages);
    CHECK(flags && mincore((char *)bytes - lead, lead + size, flags) == 0);
    for (size_t at = 0; at < pages; at++) {
        resident += flags[at] & 1;
    }
    free(flags);
    return resident * page;
}

static uint64_t required_counter(const char *path, const char *name) {
    const uint64_t value = counter(path, name);
    CHECK(value != UINT64_MAX);
    return value;
}

uint64_t bytes_read(void) { return required_counter("/proc/self/io", "\nread_bytes:"); }
uint64_t bytes_written(void) { return required_counter("/proc/self/io", "\nwrite_bytes:"); }
uint64_t total_ram(void) { return required_counter("/proc/meminfo", "MemTotal:") * KIB; }

void in_child(void (*body)(void *), void *argument) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        body(argument);
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static int open_descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    CHECK(directory);
    int count = 0;
    while (readdir(directory)) {
        count++;
    }
    closedir(directory);
    return count;
}

static void run(size_t index) {
    int before = open_descriptors();
    reclaimed_before_test = reclaimed_on_request();
    tests[index].run();
    if (open_descriptors() != before) {
        fail(tests[index].name, 0, "it leaves a descriptor open");
    }
}

int main(int count, char **words) {
    bool is_except = count > 1 && strcmp(words[1], "--except") == 0;
    int first = is_except ? 2 : 1, found = 0;
    size_t passed = 0;
    for (size_t index = 0; index < test_count; index++) {
        bool is_named = false;
        for (int at = first; at < count; at++) {
            is_named = is_named || strcmp(words[at], tests[index].name) == 0;
        }
        found += is_named;
        if (count == 1 || is_named != is_except) {
            run(index);
            passed++;
        }
    }
    printf("%zu tests passed\n", passed);
    CHECK(passed > 0 && found == count - first);
    return 0;
}
