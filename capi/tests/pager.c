// The pager: its budget by the kernel's count, its pins, and the lives of what it tracks.

#include "check.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum {
    READ = STOWAGE_ACCESS_READ,
    WRITE = STOWAGE_ACCESS_WRITE,
    OVERWRITE = STOWAGE_ACCESS_OVERWRITE
};

// Without workers, what is in RAM depends on the calls alone.
static stowage_pager *make_pager(size_t budget) {
    stowage_pager_options options = {.struct_size = sizeof options,
                                     .flags = STOWAGE_PAGER_NO_WORKERS};
    stowage_pager *pager;
    OK(stowage_pager_create(budget, &options, &pager));
    return pager;
}

static stowage_tracked *track(stowage_pager *pager, stowage_arena *arena, void *block) {
    stowage_tracked *tracked;
    OK(stowage_track_block(pager, arena, block, &tracked));
    return tracked;
}

static void *pin(stowage_tracked *tracked, uint32_t access) {
    void *data;
    OK(stowage_pin(tracked, access, &data));
    return data;
}

TEST(parts_of_a_pool_keep_their_contents_within_the_budget) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(MIB);
    const size_t part = 256 * KIB;
    unsigned char *pool = allocate(arena, 16 * part);
    stowage_tracked *parts[16];
    for (size_t i = 0; i < 16; i++) {
        OK(stowage_track_part(pager, arena, pool, i * part, part, &parts[i]));
    }
    for (size_t step = 0; step < 32; step++) {
        size_t i = step % 16;
        void *data = pin(parts[i], step < 16 ? WRITE : READ);
        if (step < 16) {
            fill(data, part, i);
        }
        CHECK(data == pool + i * part && is_filled(data, part, i));
        CHECK(bytes_in_ram(pool, 16 * part) <= MIB);
        OK(stowage_unpin(parts[i]));
    }
    stowage_pager_stats stats = pager_stats(pager);
    CHECK(stats.budget == MIB && stats.peak_resident == MIB && stats.unevictable == 0);
    CHECK(stats.hits + stats.stalls == 32 && stats.nanoseconds_stalled > 0);
    CHECK(stats.bytes_written >= 3 * MIB && stats.bytes_written <= 4 * MIB &&
          stats.bytes_read >= 3 * MIB);

    OK(stowage_pager_set_budget(pager, part));
    CHECK(bytes_in_ram(pool, 16 * part) <= part && pager_stats(pager).resident <= part);
    INVALID(stowage_pager_set_budget(pager, 0), "budget is 0");
    for (size_t i = 0; i < 16; i++) {
        OK(stowage_untrack(parts[i]));
    }
    CHECK(bytes_in_ram(pool, 16 * part) == 0 && is_filled(pool + 15 * part, part, 15));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(the_budget_in_force_is_never_more_than_the_machine_has) {
    const uint64_t ram = total_ram();
    stowage_pager *pager = make_pager(SIZE_MAX / 2), *other;
    CHECK(pager_stats(pager).budget == SIZE_MAX / 2 && pager_stats(pager).budget_in_force < ram);
    stowage_pager_destroy(pager);

    OK(stowage_pager_create_auto(NULL, &pager));
    CHECK(pager_stats(pager).budget > 0 && pager_stats(pager).budget < ram);
    OK(stowage_pager_set_budget(pager, MIB));
    CHECK(pager_stats(pager).budget == MIB && pager_stats(pager).budget_in_force == MIB);
    stowage_pager_options options = {.struct_size = sizeof options, .workers = 65};
    INVALID(stowage_pager_create_auto(&options, &other), "workers");
    CHECK(!other);
    stowage_pager_destroy(pager);
}

TEST(pins_are_counted) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(MIB);
    void *block = allocate(arena, MIB);
    stowage_tracked *first = track(pager, arena, block),
                    *second = track(pager, arena, allocate(arena, MIB));
    memset(pin(first, WRITE), 7, MIB);
    OK(stowage_pin(first, READ, NULL));
    for (int left = 2; left > 0; left--) {
        OK(stowage_evict(first));
        CHECK(bytes_in_ram(block, MIB) == MIB);
        FAILS(stowage_pin(second, READ, NULL), STOWAGE_OVER_BUDGET,
              "1048576 more than the limit of 1048576");
        FAILS(stowage_discard(first), STOWAGE_BUSY, "pinned");
        OK(stowage_unpin(first));
    }
    INVALID(stowage_unpin(first), "no pin");
    INVALID(stowage_unpin(second), "no pin");
    OK(stowage_evict(first));
    CHECK(bytes_in_ram(block, MIB) == 0 && is_all(pin(first, READ), MIB, 7));
    INVALID(stowage_pin(first, 3, NULL), "`access`");

    // Its pin ends with it.
    OK(stowage_untrack(first));
    pin(second, READ);
    OK(stowage_untrack(second));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(a_block_above_the_budget_is_used_in_ranges) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(MIB);
    unsigned char *block = allocate(arena, 32 * MIB);
    stowage_tracked *cache = track(pager, arena, block);
    void *data;
    FAILS(stowage_pin(cache, READ, &data), STOWAGE_OVER_BUDGET, "in ranges");
    OK(stowage_pin_range(cache, 20 * MIB + 1, 100, WRITE, &data));
    CHECK(data == block + 20 * MIB + 1);
    fill(data, 100, 4);
    INVALID(stowage_unpin(cache), "no pin");
    INVALID(stowage_unpin_range(cache, 20 * MIB + 1, 99), "no pin");
    OK(stowage_unpin_range(cache, 20 * MIB + 1, 100));
    OK(stowage_evict(cache));
    CHECK(pager_stats(pager).bytes_written == (uint64_t)sysconf(_SC_PAGESIZE));
    OK(stowage_pin_range(cache, 20 * MIB + 51, 50, READ, &data));
    CHECK(is_filled(data, 50, 54));

    OK(stowage_pin_range(cache, 32 * MIB, 0, WRITE, &data));
    OK(stowage_unpin_range(cache, 32 * MIB, 0));
    INVALID(stowage_pin_range(cache, 32 * MIB, 1, READ, &data), "past the end");
    INVALID(stowage_pin_range(cache, 2, SIZE_MAX, READ, &data), "past the end");
    INVALID(stowage_pin_range(cache, 0, 1, OVERWRITE, &data), "for a range");
    OK(stowage_untrack(cache));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(a_write_without_a_pin_is_kept) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(MIB);
    void *block = allocate(arena, MIB);
    stowage_tracked *tracked = track(pager, arena, block);
    fill(block, MIB, 6);
    CHECK(is_filled(pin(tracked, READ), MIB, 6));
    OK(stowage_unpin(tracked));
    OK(stowage_evict(tracked));
    CHECK(is_filled(pin(tracked, READ), MIB, 6));
    OK(stowage_untrack(tracked));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

// Neither size is a multiple of 256, and the two share a granule.
TEST(discarded_neighbours_are_neither_written_nor_read) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(32 * MIB);
    const size_t size = 3 * MIB - 100;
    void *blocks[] = {allocate(arena, size), allocate(arena, size)};
    stowage_tracked *both[] = {track(pager, arena, blocks[0]), track(pager, arena, blocks[1])};
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < 2; i++) {
            memset(pin(both[i], OVERWRITE), 1, size);
            OK(stowage_unpin(both[i]));
        }
        OK(stowage_discard(both[0]));
        CHECK(is_all(blocks[1], size, 1));
        OK(stowage_discard(both[1]));
        CHECK(bytes_in_ram(blocks[0], 6 * MIB) == 0);
    }
    CHECK(pager_stats(pager).bytes_written == 0 && pager_stats(pager).bytes_read == 0);
    OK(stowage_untrack(both[0]));
    OK(stowage_untrack(both[1]));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(a_tracked_block_stays_until_its_last_part_is_untracked) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(32 * MIB);
    void *block = allocate(arena, 4 * MIB);
    stowage_tracked *low, *high, *empty, *other;
    OK(stowage_track_part(pager, arena, block, 0, 2 * MIB, &low));
    OK(stowage_track_part(pager, arena, block, 2 * MIB, 2 * MIB, &high));
    OK(stowage_track_part(pager, arena, block, 2 * MIB, 0, &empty));
    CHECK(pin(empty, WRITE));
    OK(stowage_untrack(empty));
    FAILS(stowage_track_part(pager, arena, block, 2 * MIB, 1, &other), STOWAGE_BUSY, "already");
    FAILS(stowage_track_part(pager, arena, block, 2 * MIB - 1, 1, &other), STOWAGE_BUSY, "already");
    FAILS(stowage_track_block(pager, arena, block, &other), STOWAGE_BUSY, "already");
    INVALID(stowage_track_part(pager, arena, block, 4 * MIB, 1, &other), "past the end");
    FAILS(stowage_resize(arena, 8 * MIB, 0, &block), STOWAGE_BUSY, "untrack it first");

    OK(stowage_free(arena, block));
    INVALID(stowage_free(arena, block), "has been freed");
    INVALID(stowage_track_part(pager, arena, block, 0, 0, &other), "has been freed");
    memset(pin(low, WRITE), 1, 2 * MIB);
    OK(stowage_untrack(low));
    memset(pin(high, WRITE), 1, 2 * MIB);
    CHECK(stats_of(arena).live == 4 * MIB);
    OK(stowage_untrack(high));
    CHECK(stats_of(arena).live == 0 && pager_stats(pager).bytes_written == 0);

    block = allocate(arena, 5000);
    OK(stowage_untrack(track(pager, arena, block)));
    OK(stowage_resize(arena, 9000, 0, &block));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(what_lies_between_parts_is_evicted_and_keeps_its_bytes) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager = make_pager(32 * MIB);
    unsigned char *pool = allocate(arena, 16 * MIB);
    fill(pool, 16 * MIB, 3);
    const stowage_range ranges[] = {{8 * MIB, 2 * MIB}, {0, 2 * MIB}, {MIB, 1}};
    stowage_tracked *parts[3];
    OK(stowage_track_parts(pager, arena, pool, ranges, 2, parts));
    CHECK(bytes_in_ram(pool, 16 * MIB) == 4 * MIB && pager_stats(pager).resident == 4 * MIB);
    CHECK(pin(parts[0], READ) == pool + 8 * MIB && is_filled(pool, 16 * MIB, 3));
    OK(stowage_untrack(parts[0]));
    OK(stowage_untrack(parts[1]));
    FAILS(stowage_track_parts(pager, arena, pool, ranges, 3, parts), STOWAGE_BUSY, "already");
    CHECK(!parts[0] && !parts[1] && !parts[2]);
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

TEST(what_cannot_be_paged_is_refused) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SHM, MIB);
    stowage_pager *pager = make_pager(MIB), *other;
    stowage_tracked *tracked;
    void *block = allocate(arena, 100);
    FAILS(stowage_track_block(pager, arena, block, &tracked), STOWAGE_UNSUPPORTED, "SWAP");
    INVALID(stowage_track_block(pager, arena, &block, &tracked), "not in this arena");
    INVALID(stowage_track_block(pager, NULL, block, &tracked), "`arena` is null");
    int fd;
    uint64_t offset;
    stowage_view *view;
    OK(stowage_export(arena, block, &fd, &offset));
    OK(stowage_view_map(fd, offset, 100, &view));
    FAILS(stowage_track_view(pager, view, &tracked), STOWAGE_UNSUPPORTED, "view of weights");

    stowage_pager_options options = {.struct_size = sizeof options, .workers = 65};
    INVALID(stowage_pager_create(MIB, &options, &other), "workers");
    options.flags = STOWAGE_PAGER_NO_WORKERS;
    INVALID(stowage_pager_create(MIB, &options, &other), "rule out");
    INVALID(stowage_pager_create(0, NULL, &other), "budget is 0");
    stowage_view_destroy(view);
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

// Tracks the MiB of a file one by one, and returns the first one's address.
static unsigned char *track_file(stowage_pager *pager, stowage_tracked **layers, size_t count) {
    write_pattern("layers", count * MIB, 0);
    stowage_weights *weights;
    OK(stowage_weights_open("layers", STOWAGE_FORMAT_RAW, &weights));
    unsigned char *first = NULL;
    for (size_t i = 0; i < count; i++) {
        stowage_view *view;
        OK(stowage_weights_view(weights, i * MIB, MIB, &view));
        OK(stowage_track_view(pager, view, &layers[i]));
        first = i ? first : info_of(view).data;
        stowage_view_destroy(view);
    }
    stowage_weights_destroy(weights);
    return first;
}

TEST(a_range_of_a_file_is_tracked_inside_its_one_view) {
    write_pattern("model", 40 * MIB, 0);
    stowage_pager *pager = make_pager(2 * MIB);
    stowage_weights *weights;
    stowage_view *whole;
    stowage_tracked *tracked, *empty, *refused;
    const size_t offset = 35 * MIB + 32, size = 300 * KIB;
    OK(stowage_weights_open("model", STOWAGE_FORMAT_RAW, &weights));
    OK(stowage_weights_view(weights, 0, 40 * MIB, &whole));
    unsigned char *file = info_of(whole).data;
    OK(stowage_track_weights(pager, weights, offset, size, &tracked));
    OK(stowage_track_weights(pager, weights, 40 * MIB, 0, &empty));
    FAILS(stowage_track_weights(pager, weights, 40 * MIB, 1, &refused), STOWAGE_INVALID_DATA,
          "past the end");
    INVALID(stowage_track_weights(pager, NULL, 0, 1, &refused), "`weights` is null");
    CHECK(!refused && bytes_in_ram(file, 40 * MIB) == 0);
    stowage_view_destroy(whole);
    stowage_weights_destroy(weights);

    CHECK(pin(tracked, READ) == file + offset && is_filled(file + offset, size, offset));
    CHECK(pin(empty, READ) && bytes_in_ram(file, 40 * MIB) <= 2 * size);
    FAILS(stowage_pin(tracked, WRITE, NULL), STOWAGE_PERMISSION_DENIED, "read-only");
    OK(stowage_untrack(tracked));
    OK(stowage_untrack(empty));
    stowage_pager_destroy(pager);
}

TEST(a_given_order_decides_what_is_evicted) {
    stowage_pager *pager = make_pager(2 * MIB), *other = make_pager(MIB);
    stowage_tracked *layers[3], *gap[] = {NULL};
    unsigned char *first = track_file(pager, layers, 3);
    OK(stowage_pager_set_order(pager, layers, 3));
    for (size_t i = 0; i < 3; i++) {
        CHECK(is_filled(pin(layers[i], READ), MIB, i * MIB));
        OK(stowage_unpin(layers[i]));
    }
    // By recency the first would have gone, but it is needed next.
    CHECK(bytes_in_ram(first, MIB) > MIB / 4 && bytes_in_ram(first, 3 * MIB) <= 2 * MIB);

    INVALID(stowage_pager_set_order(other, layers, 3), "another pager");
    INVALID(stowage_pager_set_order(pager, gap, 1), "has a null");
    INVALID(stowage_pager_set_order(pager, layers, SIZE_MAX), "`order` would be over");
    FAILS(stowage_pin(layers[0], WRITE, NULL), STOWAGE_PERMISSION_DENIED, "read-only");
    FAILS(stowage_discard(layers[0]), STOWAGE_PERMISSION_DENIED, "read-only");
    for (size_t i = 0; i < 3; i++) {
        OK(stowage_untrack(layers[i]));
    }
    stowage_pager_destroy(pager);
    stowage_pager_destroy(other);
}

TEST(a_worker_loads_what_is_prefetched) {
    stowage_pager_options options = {
        .struct_size = sizeof options, .look_ahead = 2 * MIB, .workers = 2};
    stowage_pager *pager;
    OK(stowage_pager_create(8 * MIB, &options, &pager));
    stowage_tracked *expert;
    unsigned char *data = track_file(pager, &expert, 1);
    CHECK(bytes_in_ram(data, MIB) == 0);
    OK(stowage_prefetch(expert));
    // The alarm ends the tests if no worker ever comes.
    alarm(120);
    while (bytes_in_ram(data, MIB) < MIB) {
        usleep(1000);
    }
    alarm(0);
    OK(stowage_untrack(expert));
    stowage_pager_destroy(pager);
}

struct row {
    stowage_tracked *tracked;
    size_t offset;
};

static void *counts_in_its_row(void *argument) {
    struct row *row = argument;
    for (int step = 0; step < 200; step++) {
        void *data;
        OK(stowage_pin_range(row->tracked, row->offset, 100, WRITE, &data));
        ++*(unsigned char *)data;
        OK(stowage_unpin_range(row->tracked, row->offset, 100));
        OK(step % 50 ? stowage_prefetch(row->tracked) : stowage_evict(row->tracked));
    }
    return NULL;
}

TEST(threads_pin_one_handle) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 64 * MIB);
    stowage_pager *pager;
    OK(stowage_pager_create(MIB, NULL, &pager));
    void *block;
    OK(stowage_alloc(arena, 512 * KIB, 0, STOWAGE_ALLOC_ZEROED, &block));
    stowage_tracked *tracked = track(pager, arena, block);
    pthread_t threads[4];
    struct row rows[4];
    for (size_t i = 0; i < 4; i++) {
        rows[i] = (struct row){tracked, i * 100 * KIB};
        CHECK(pthread_create(&threads[i], NULL, counts_in_its_row, &rows[i]) == 0);
    }
    for (size_t i = 0; i < 4; i++) {
        CHECK(pthread_join(threads[i], NULL) == 0);
        CHECK(((unsigned char *)block)[rows[i].offset] == 200);
    }
    OK(stowage_untrack(tracked));
    stowage_pager_destroy(pager);
    stowage_arena_destroy(arena);
}

// Ends five handles in the order that the digits of `order` give, and uses what is left after each.
static void end_in_order(unsigned order) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_SWAP, 256 * KIB);
    stowage_pager *pager;
    stowage_weights *weights;
    stowage_view *view;
    stowage_tracked *layer, *state;
    OK(stowage_pager_create(MIB, NULL, &pager));
    OK(stowage_weights_open("small", STOWAGE_FORMAT_RAW, &weights));
    OK(stowage_weights_view(weights, 0, 100, &view));
    OK(stowage_track_view(pager, view, &layer));
    state = track(pager, arena, allocate(arena, 100));
    fill(pin(state, WRITE), 100, 1);

    unsigned left[] = {0, 1, 2, 3, 4};
    for (unsigned count = 5; count > 0; order /= count--) {
        switch (left[order % count]) {
        case 0:
            stowage_arena_destroy(arena);
            break;
        case 1:
            stowage_pager_destroy(pager);
            break;
        case 2:
            stowage_weights_destroy(weights);
            break;
        case 3:
            stowage_view_destroy(view);
            view = NULL;
            break;
        default:
            OK(stowage_untrack(layer));
            OK(stowage_untrack(state));
            layer = state = NULL;
        }
        left[order % count] = left[count - 1];
        CHECK(!view || is_filled(info_of(view).data, 100, 0));
        CHECK(!layer || is_filled(pin(layer, READ), 100, 0));
        CHECK(!state || is_filled(pin(state, WRITE), 100, 1));
    }
}

TEST(handles_end_in_any_order) {
    write_pattern("small", 100, 0);
    for (unsigned order = 0; order < 120; order++) {
        end_in_order(order);
    }
}
