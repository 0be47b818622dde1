// The C++ header.

#include "check.h"

#include <cstring>
#include <vector>

#include <stowage.hpp>

// Whether `action` throws an `Exception` with this status, and these words in its message.
template <class Exception, class Action>
static bool throws(stowage_status status, const char *words, Action action) {
    try {
        action();
    } catch (const Exception &exception) {
        return exception.status() == status && std::strstr(exception.what(), words) != nullptr;
    }
    return false;
}

TEST(containers_live_in_a_memory_resource) {
    auto options = stowage::sized<stowage_arena_options>();
    options.store = STOWAGE_STORE_SHM;
    options.capacity = 64 * MIB;
    options.commit_limit = MIB;
    stowage::memory_resource memory(options), other(options);
    CHECK(memory.is_equal(memory) && !memory.is_equal(other));
    {
        struct alignas(512) row {
            float first;
        };
        std::pmr::vector<row> rows(3, row{0.5F}, &memory);
        CHECK(reinterpret_cast<std::uintptr_t>(rows.data()) % 512 == 0);
        CHECK(stats_of(memory.arena()).live == 1536);
        CHECK(throws<stowage::bad_alloc>(STOWAGE_COMMIT_LIMIT, "commit limit",
                                         [&] { rows.resize(4096); }));
        CHECK(rows.size() == 3 && rows[2].first == 0.5F);
    }
    CHECK(stats_of(memory.arena()).live == 0);
    options.capacity = 0;
    CHECK(throws<stowage::error>(STOWAGE_INVALID_INPUT, "capacity",
                                 [&] { return stowage::memory_resource(options); }));
}

TEST(a_pin_moves_and_ends_once) {
    const stowage_arena_options options = options_for(STOWAGE_STORE_SWAP, 4 * MIB);
    const auto arena = stowage::make<stowage_arena>(stowage_arena_create, &options);
    const auto pager = stowage::make<stowage_pager>(stowage_pager_create, MIB, nullptr);
    unsigned char *block = allocate(arena.get(), 4096);
    const auto tracked =
        stowage::make<stowage_tracked>(stowage_track_block, pager.get(), arena.get(), block);
    {
        std::vector<stowage::pin> pins;
        pins.emplace_back(tracked.get(), STOWAGE_ACCESS_WRITE);
        pins.emplace_back(tracked.get(), 10, 20);
        pins.emplace_back(tracked.get());
        CHECK(pins[0].data() == block && pins[1].data() == block + 10);
        pins.erase(pins.begin());
        CHECK(pins[0].data() == block + 10);
        pins.pop_back();
        INVALID(stowage_unpin(tracked.get()), "no pin");
        FAILS(stowage_discard(tracked.get()), STOWAGE_BUSY, "pinned");
    }
    OK(stowage_discard(tracked.get()));
    CHECK(throws<stowage::error>(STOWAGE_INVALID_INPUT, "past the end",
                                 [&] { return stowage::pin(tracked.get(), 4096, 1); }));
}
