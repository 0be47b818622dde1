// What the tests share: assertions, files, and the kernel's view of memory.

#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stddef.h>

#include <stowage.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

// Defines a test. The runner also fails it if it leaves a descriptor open.
#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); }           \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) check_status(__FILE__, __LINE__, (call), STOWAGE_OK, "")
// The call must fail with this status, and with these words in its message.
#define FAILS(call, status, words) check_status(__FILE__, __LINE__, (call), (status), (words))
#define INVALID(call, words) FAILS(call, STOWAGE_INVALID_INPUT, words)

void add_test(const char *name, void (*test)(void));
__attribute__((noreturn)) void fail(const char *file, int line, const char *what);
void check_status(const char *file, int line, stowage_status got, stowage_status wanted,
                  const char *words);

// The tests run in an empty directory on real storage, where the file stores are made too.
stowage_arena_options options_for(uint32_t store, size_t capacity);
stowage_arena *make_arena(uint32_t store, size_t capacity);
unsigned char *allocate(stowage_arena *arena, size_t size);
stowage_arena_stats stats_of(const stowage_arena *arena);
stowage_pager_stats pager_stats(const stowage_pager *pager);
stowage_view_info info_of(const stowage_view *view);

// A pattern that differs with the position and the seed.
void fill(void *bytes, size_t size, size_t seed);
bool is_filled(const void *bytes, size_t size, size_t seed);
bool is_all(const void *bytes, size_t size, unsigned char value);

// Writes a file, and drops it from the page cache.
void write_file(const char *path, const void *bytes, size_t size);
void write_pattern(const char *path, size_t size, size_t seed);
void write_safetensors(const char *path, const char *header, size_t data_size, size_t seed);

// The bytes of the pages over a range that are in RAM.
size_t bytes_in_ram(const void *bytes, size_t size);
// The bytes that this process has read from storage, and those that it has written or dirtied.
uint64_t bytes_read(void);
uint64_t bytes_written(void);
// The machine's RAM. Under qemu-user on 32 bits, sysconf has only its low bits.
uint64_t total_ram(void);
// Runs a function in a forked child, which must pass its checks.
void in_child(void (*body)(void *), void *argument);

#ifdef __cplusplus
}
#endif

#endif
