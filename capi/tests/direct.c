// The direct mode, through the calls that all tracked bytes have.

#include "check.h"

static stowage_pager *make_pager(void) {
    stowage_pager *pager;
    OK(stowage_pager_create(MIB, NULL, &pager));
    return pager;
}

TEST(direct_weights_arrive_aligned_and_outlive_their_file) {
    const char header[] = "{\"w\":{\"dtype\":\"F32\",\"shape\":[5000],\"data_offsets\":[0,20000]}}";
    write_safetensors("model", header, 20000, 3);
    stowage_pager *pager = make_pager();
    stowage_weights *model, *raw;
    stowage_tracked *tracked[2], *refused;
    OK(stowage_weights_open("model", STOWAGE_FORMAT_SAFETENSORS, &model));
    OK(stowage_weights_open("model", STOWAGE_FORMAT_RAW, &raw));
    OK(stowage_track_direct_tensor(pager, model, "w", 64, &tracked[0]));
    OK(stowage_track_direct(pager, raw, 8 + sizeof header - 1, 20000, 64, &tracked[1]));
    FAILS(stowage_track_direct_tensor(pager, model, "x", 0, &refused), STOWAGE_NOT_FOUND, "name");
    FAILS(stowage_track_direct_tensor(pager, raw, "w", 0, &refused), STOWAGE_UNSUPPORTED, "RAW");
    FAILS(stowage_track_direct(pager, raw, 0, MIB, 0, &refused), STOWAGE_INVALID_DATA,
          "past the end");
    INVALID(stowage_track_direct(pager, raw, 0, 1, 8192, &refused), "alignment");
    CHECK(!refused);
    stowage_weights_destroy(model);
    stowage_weights_destroy(raw);
    stowage_pager_destroy(pager);
    for (size_t i = 0; i < 2; i++) {
        void *data;
        FAILS(stowage_pin(tracked[i], STOWAGE_ACCESS_WRITE, &data), STOWAGE_PERMISSION_DENIED,
              "read-only");
        OK(stowage_pin(tracked[i], STOWAGE_ACCESS_READ, &data));
        CHECK((uintptr_t)data % 64 == 0 && is_filled(data, 20000, 3));
        OK(stowage_untrack(tracked[i]));
    }
}

TEST(direct_blocks_keep_their_contents_within_the_budget) {
    const size_t size = 300 * KIB;
    stowage_pager *pager = make_pager();
    stowage_direct_swap *swap;
    stowage_tracked *tracked[8], *empty;
    void *data;
    INVALID(stowage_direct_swap_create(NULL, MIB, &swap), "directory");
    OK(stowage_direct_swap_create(".", 16 * MIB, &swap));
    FAILS(stowage_track_direct_zeroed(pager, swap, 17 * MIB, &empty), STOWAGE_OUT_OF_SPACE, "");
    OK(stowage_track_direct_zeroed(pager, swap, 0, &empty));
    OK(stowage_pin(empty, STOWAGE_ACCESS_WRITE, &data));
    OK(stowage_untrack(empty));
    for (size_t i = 0; i < 8; i++) {
        OK(stowage_track_direct_zeroed(pager, swap, size, &tracked[i]));
        OK(stowage_pin(tracked[i], STOWAGE_ACCESS_OVERWRITE, &data));
        fill(data, size, i);
        FAILS(stowage_discard(tracked[i]), STOWAGE_BUSY, "pinned");
        OK(stowage_unpin(tracked[i]));
    }
    stowage_direct_swap_destroy(swap);
    OK(stowage_discard(tracked[0]));
    for (size_t i = 0; i < 8; i++) {
        uint32_t bypasses;
        OK(stowage_bypasses_cache(tracked[i], &bypasses));
        OK(stowage_evict(tracked[i]));
        OK(stowage_prefetch(tracked[i]));
        OK(stowage_pin_range(tracked[i], 0, size, STOWAGE_ACCESS_READ, &data));
        CHECK(bypasses == 1 && (i == 0 ? is_all(data, size, 0) : is_filled(data, size, i)));
        OK(stowage_untrack(tracked[i]));
    }
    stowage_pager_stats stats = {.struct_size = sizeof stats};
    OK(stowage_pager_get_stats(pager, &stats));
    CHECK(stats.resident == 0 && stats.peak_resident <= MIB);
    stowage_pager_destroy(pager);
}
