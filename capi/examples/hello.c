#include <stdio.h>
#include <stowage.h>

int main(void) {
    stowage_arena_options options = {
        .struct_size = sizeof options, .store = STOWAGE_STORE_SHM, .capacity = 1 << 30};
    stowage_arena *arena;
    void *frame;
    int fd;
    uint64_t offset;
    if (stowage_arena_create(&options, &arena) ||
        stowage_alloc(arena, sizeof(float[224][224][3]), 64, STOWAGE_ALLOC_ZEROED, &frame) ||
        stowage_export(arena, frame, &fd, &offset)) {
        fprintf(stderr, "%s\n", stowage_error_message());
        return 1;
    }
    printf("the frame is at offset %llu of descriptor %d\n", (unsigned long long)offset, fd);
    stowage_arena_destroy(arena);
}
