// Descriptors, shapes and named variables.

#include "check.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

TEST(a_descriptor_and_an_offset_reach_a_block) {
    for (uint32_t store = STOWAGE_STORE_SHM; store <= STOWAGE_STORE_SWAP; store++) {
        stowage_arena *arena = make_arena(store, 8 * MIB);
        allocate(arena, 5000);
        unsigned char *block = allocate(arena, 3000), seen[2000];
        fill(block, 3000, 0);
        int fd;
        uint64_t offset;
        OK(stowage_export(arena, block + 1000, &fd, &offset));
        CHECK(pread(fd, seen, 2000, (off_t)offset) == 2000 && is_filled(seen, 2000, 1000));

        stowage_view *view;
        OK(stowage_view_map(fd, offset, 2000, &view));
        stowage_view_info info = info_of(view);
        CHECK(info.size == 2000 && info.offset == offset && info.writable && !info.name);
        fill(info.data, 2000, 9);
        CHECK(is_filled(block + 1000, 2000, 9));
        stowage_arena_destroy(arena);
        CHECK(is_filled(info.data, 2000, 9) && fcntl(info.fd, F_GETFD) == FD_CLOEXEC);
        stowage_view_destroy(view);
    }
}

TEST(reopened_descriptors_have_their_own_positions) {
    stowage_arena *arena = make_arena(STOWAGE_STORE_TMPFILE, 8 * MIB);
    unsigned char *blocks[] = {allocate(arena, 4), allocate(arena, 4)};
    int fds[2];
    uint64_t offsets[2];
    OK(stowage_reopen(arena, blocks[0], &fds[0], &offsets[0]));
    OK(stowage_reopen(arena, blocks[1], &fds[1], &offsets[1]));
    CHECK(write(fds[0], "ab", 2) == 2 && write(fds[1], "wxyz", 4) == 4 &&
          write(fds[0], "cd", 2) == 2);
    CHECK(memcmp(blocks[0], "abcd", 4) == 0 && memcmp(blocks[1], "wxyz", 4) == 0);
    CHECK(lseek(fds[1], (off_t)offsets[1], SEEK_SET) >= 0 && write(fds[1], "!", 1) == 1);
    CHECK(memcmp(blocks[1], "!xyz", 4) == 0 && fcntl(fds[0], F_GETFD) == FD_CLOEXEC);
    CHECK(close(fds[0]) == 0 && close(fds[1]) == 0);
    INVALID(stowage_export(arena, offsets, &fds[0], &offsets[0]), "`pointer` is not in this arena");
    stowage_arena_destroy(arena);

    arena = make_arena(STOWAGE_STORE_ANON, MIB);
    FAILS(stowage_export(arena, allocate(arena, 1), fds, offsets), STOWAGE_UNSUPPORTED,
          "no descriptor");
    stowage_arena_destroy(arena);
}

TEST(a_foreign_descriptor_is_checked_before_it_is_mapped) {
    write_pattern("frame", 100, 0);
    int fd = open("frame", O_RDONLY), ends[2];
    CHECK(fd >= 0 && pipe(ends) == 0);
    stowage_view *view;
    OK(stowage_view_map(fd, 7, 93, &view));
    CHECK(!info_of(view).writable && is_filled(info_of(view).data, 93, 7));
    stowage_view_destroy(view);
    OK(stowage_view_map(fd, 100, 0, &view));
    CHECK(info_of(view).data && info_of(view).size == 0);
    stowage_view_destroy(view);
    FAILS(stowage_view_map(fd, 7, 94, &view), STOWAGE_INVALID_DATA, "past the end");
    FAILS(stowage_view_map(fd, UINT64_MAX, 2, &view), STOWAGE_INVALID_DATA, "past the end");
    FAILS(stowage_view_map(ends[0], 0, 1, &view), STOWAGE_UNSUPPORTED, "not an open file");
    INVALID(stowage_view_map(-1, 0, 1, &view), "`fd` is negative");
    CHECK(close(fd) == 0 && close(ends[0]) == 0 && close(ends[1]) == 0);
    INVALID(stowage_view_map(fd, 0, 1, &view), "errno 9");
}

TEST(shapes_take_pitches_or_alignments) {
    stowage_shape shape;
    const size_t dims[] = {1, 3, 250, 250}, aligns[] = {0, 0, 0, 32};
    const size_t pitches[] = {768000, 768000, 256000, 1024};
    OK(stowage_shape_init(STOWAGE_DTYPE_F32, 4, dims, NULL, NULL, &shape));
    CHECK(shape.size == 750000 && shape.pitches[3] == 1000);
    OK(stowage_shape_init(STOWAGE_DTYPE_F32, 4, shape.dims, NULL, aligns, &shape));
    CHECK(shape.size == 768000 && memcmp(shape.pitches, pitches, sizeof pitches) == 0);
    OK(stowage_shape_init(STOWAGE_DTYPE_F32, 4, dims, pitches, NULL, &shape));
    CHECK(shape.size == 768000 && shape.rank == 4 && shape.dims[2] == 250);
    OK(stowage_shape_init(STOWAGE_DTYPE_F4, 2, dims + 2, NULL, NULL, &shape));
    CHECK(shape.size == 31250 && shape.pitches[0] == 0);

    const size_t huge[] = {SIZE_MAX / 2, 3};
    INVALID(stowage_shape_init(STOWAGE_DTYPE_F64, 4, dims, pitches, NULL, &shape), "too small");
    INVALID(stowage_shape_init(STOWAGE_DTYPE_U8, 4, dims, NULL, dims, &shape), "power of two");
    INVALID(stowage_shape_init(STOWAGE_DTYPE_U8, 2, huge, NULL, NULL, &shape), "size is over");
    INVALID(stowage_shape_init(STOWAGE_DTYPE_U8, 13, dims, NULL, NULL, &shape), "`rank`");
    INVALID(stowage_shape_init(0, 4, dims, NULL, NULL, &shape), "`dtype`");
}

TEST(copies_skip_the_padding) {
    const size_t dims[] = {2, 3}, aligns[] = {0, 8};
    const uint16_t dense[] = {1, 2, 3, 4, 5, 6}, padded[] = {1, 2, 3, 9, 4, 5, 6, 9};
    uint16_t tensor[8] = {9, 9, 9, 9, 9, 9, 9, 9}, back[6];
    stowage_shape shape;
    OK(stowage_shape_init(STOWAGE_DTYPE_BF16, 2, dims, NULL, aligns, &shape));
    OK(stowage_copy_in(&shape, tensor, dense, sizeof dense));
    OK(stowage_copy_out(&shape, tensor, back, sizeof back));
    CHECK(memcmp(tensor, padded, sizeof padded) == 0 && memcmp(back, dense, sizeof dense) == 0);

    INVALID(stowage_copy_in(&shape, tensor, padded, sizeof padded), "`size`");
    INVALID(stowage_copy_out(&shape, tensor, tensor + 2, sizeof dense), "overlaps");
    INVALID(stowage_copy_in(&shape, NULL, dense, sizeof dense), "`tensor` is null");
    shape.size = 12;
    INVALID(stowage_copy_in(&shape, tensor, dense, sizeof dense), "wrong size");
    shape.rank = 200;
    INVALID(stowage_copy_in(&shape, tensor, dense, sizeof dense), "`rank`");

    OK(stowage_shape_init(STOWAGE_DTYPE_U16, 0, NULL, NULL, NULL, &shape));
    OK(stowage_copy_in(&shape, tensor, dense + 5, 2));
    CHECK(tensor[0] == 6 && tensor[1] == 2);
    OK(stowage_shape_init(STOWAGE_DTYPE_U16, 2, aligns, NULL, NULL, &shape));
    OK(stowage_copy_in(&shape, NULL, NULL, 0));
}

TEST(variables_are_found_listed_and_removed_by_name) {
    stowage_registry *registry;
    stowage_view *weight, *step, *found, *views[3];
    OK(stowage_registry_create(NULL, &registry));
    OK(stowage_registry_alloc(registry, "weight", 5000, &weight));
    OK(stowage_registry_alloc(registry, "step", 8, &step));
    stowage_view_info info = info_of(weight);
    CHECK(info.size == 5000 && info.writable && info.device_address == 0 &&
          is_all(info.data, 5000, 0));
    CHECK(pwrite(info.fd, "hi", 2, (off_t)info.offset) == 2 && memcmp(info.data, "hi", 2) == 0);

    OK(stowage_registry_alloc(registry, "weight", 5000, &found));
    CHECK(info_of(found).data == info.data);
    stowage_view_destroy(found);
    FAILS(stowage_registry_alloc(registry, "weight", 9, &found), STOWAGE_ALREADY_EXISTS,
          "another size");
    INVALID(stowage_registry_alloc(registry, "none", 0, &found), "is 0");
    INVALID(stowage_registry_alloc(registry, "\xff", 1, &found), "`name` is not UTF-8");

    size_t count;
    OK(stowage_registry_list(registry, NULL, 0, &count));
    CHECK(count == 2);
    OK(stowage_registry_list(registry, views, 3, &count));
    CHECK(strcmp(info_of(views[0]).name, "step") == 0 && info_of(views[1]).data == info.data &&
          !views[2]);
    stowage_view_destroy(views[0]);
    stowage_view_destroy(views[1]);

    OK(stowage_registry_remove(registry, "step"));
    FAILS(stowage_registry_remove(registry, "step"), STOWAGE_NOT_FOUND, "no variable");
    FAILS(stowage_registry_find(registry, "step", &found), STOWAGE_NOT_FOUND, "no variable");
    OK(stowage_registry_find(registry, "weight", &found));
    stowage_registry_destroy(registry);
    stowage_view_destroy(weight);
    stowage_view_destroy(step);
    CHECK(memcmp(info_of(found).data, "hi", 2) == 0);
    stowage_view_destroy(found);
}

static stowage_registry *join(const char *name_space) {
    stowage_registry_options options = {.struct_size = sizeof options, .name_space = name_space};
    stowage_registry *registry;
    OK(stowage_registry_create(&options, &registry));
    return registry;
}

static void answers(void *name_space) {
    stowage_registry *registry = join(name_space);
    stowage_view *view;
    FAILS(stowage_registry_alloc(registry, "mail", 100, &view), STOWAGE_ALREADY_EXISTS,
          "live process");
    OK(stowage_registry_find(registry, "mail", &view));
    stowage_view_info info = info_of(view);
    CHECK(info.size == 100 && strcmp(info.name, "mail") == 0 && is_filled(info.data, 100, 1));
    fill(info.data, 100, 2);
}

TEST(another_process_finds_a_variable_in_its_name_space) {
    char name_space[32];
    snprintf(name_space, sizeof name_space, "c-test-%d", (int)getpid());
    stowage_registry *registry = join(name_space);
    stowage_view *view;
    OK(stowage_registry_alloc(registry, "mail", 100, &view));
    fill(info_of(view).data, 100, 1);
    in_child(answers, name_space);
    CHECK(is_filled(info_of(view).data, 100, 2));
    stowage_view_destroy(view);
    stowage_registry_destroy(registry);

    registry = join(name_space);
    FAILS(stowage_registry_find(registry, "mail", &view), STOWAGE_NOT_FOUND, "no process has made");
    stowage_registry_destroy(registry);
    stowage_registry_options options = {.struct_size = sizeof options, .name_space = "../x"};
    INVALID(stowage_registry_create(&options, &registry), "ASCII letters");
}

static int register_up_to_100(void *registered, void *data, size_t size, uint64_t *address) {
    if (size > 100) {
        return 12;
    }
    *(void **)registered = data;
    *address = 0x80000000;
    return 0;
}

static void unregister(void *registered, void *data, size_t size) {
    CHECK(*(void **)registered == data && size == 100);
    *(void **)registered = NULL;
}

TEST(a_driver_has_a_variable_until_its_last_view_ends) {
    void *registered = NULL;
    stowage_registry_options options = {.struct_size = sizeof options, .context = &registered};
    stowage_registry *registry;
    options.register_memory = register_up_to_100;
    INVALID(stowage_registry_create(&options, &registry), "only one of");
    options.unregister_memory = unregister;
    OK(stowage_registry_create(&options, &registry));
    stowage_view *view;
    FAILS(stowage_registry_alloc(registry, "a", 101, &view), STOWAGE_OTHER, "refused (errno 12)");
    OK(stowage_registry_alloc(registry, "a", 100, &view));
    stowage_registry_destroy(registry);
    CHECK(info_of(view).device_address == 0x80000000 && registered == info_of(view).data);
    stowage_view_destroy(view);
    CHECK(!registered);
}
