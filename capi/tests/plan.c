// Planning from a list of lifetimes.

#include "check.h"

TEST(a_plan_reuses_the_bytes_of_dead_buffers) {
    const stowage_plan_buffer buffers[] = {
        {0, 2, 6400, 64}, {1, 3, 1280, 0}, {2, 4, 3200, 64}, {0, 4, 0, 0}};
    size_t offsets[4];
    stowage_plan_result result = {.struct_size = sizeof result};
    OK(stowage_plan_solve(buffers, 4, NULL, offsets, &result));
    CHECK(result.size == 7680 && result.lower_bound == 7680 && result.align == 64);
    for (size_t i = 0; i < 3; i++) {
        CHECK(offsets[i] % (i == 1 ? 16 : 64) == 0 && offsets[i] + buffers[i].size <= result.size);
        CHECK(i == 1 || offsets[i] + buffers[i].size <= offsets[1] ||
              offsets[1] + 1280 <= offsets[i]);
    }

    stowage_plan_options options = {.struct_size = sizeof options, .effort = 10, .capacity = 7679};
    FAILS(stowage_plan_solve(buffers, 4, &options, offsets, &result), STOWAGE_OUT_OF_SPACE,
          "capacity");
    options.capacity = 7680;
    OK(stowage_plan_solve(buffers, 4, &options, offsets, &result));
    OK(stowage_plan_solve(NULL, 0, NULL, NULL, &result));
    CHECK(result.size == 0);
}

TEST(impossible_buffers_are_errors) {
    const stowage_plan_buffer buffers[] = {{2, 2, 8, 0},
                                           {0, 1, 8, 3},
                                           {0, 1, SIZE_MAX, 0},
                                           {0, 1, PTRDIFF_MAX - 15, 0},
                                           {0, 1, 16, 0}};
    size_t offsets[2];
    stowage_plan_result result = {.struct_size = sizeof result};
    INVALID(stowage_plan_solve(buffers, 1, NULL, offsets, &result), "end later than it starts");
    INVALID(stowage_plan_solve(buffers + 1, 1, NULL, offsets, &result), "`align`");
    INVALID(stowage_plan_solve(buffers + 2, 1, NULL, offsets, &result), "`size`");
    INVALID(stowage_plan_solve(buffers + 3, 2, NULL, offsets, &result), "");
    INVALID(stowage_plan_solve(buffers, SIZE_MAX / 2, NULL, offsets, &result),
            "`buffers` would be over");
}
