// Ownership, exceptions and a std::pmr::memory_resource on top of stowage.h. Needs C++17.
// SPDX-License-Identifier: MIT OR Apache-2.0

#ifndef STOWAGE_HPP
#define STOWAGE_HPP

#include <cstddef>
#include <cstdint>
#include <memory>
#include <memory_resource>
#include <new>
#include <stdexcept>
#include <utility>

#include "stowage.h"

namespace stowage {

// A failed call. what() names the cause.
class error : public std::runtime_error {
public:
    explicit error(stowage_status status)
        : runtime_error(stowage_error_message()), status_(status) {}
    [[nodiscard]] stowage_status status() const noexcept { return status_; }

private:
    stowage_status status_;
};

// A failed allocation of a memory resource, where containers expect a std::bad_alloc.
class bad_alloc : public std::bad_alloc {
public:
    explicit bad_alloc(stowage_status status) : cause_(status) {}
    [[nodiscard]] const char *what() const noexcept override { return cause_.what(); }
    [[nodiscard]] stowage_status status() const noexcept { return cause_.status(); }

private:
    error cause_;
};

inline void check(stowage_status status) {
    if (status != STOWAGE_OK) {
        throw error(status);
    }
}

struct deleter {
    void operator()(stowage_arena *it) const noexcept { stowage_arena_destroy(it); }
    void operator()(stowage_scratch *it) const noexcept { stowage_scratch_destroy(it); }
    void operator()(stowage_view *it) const noexcept { stowage_view_destroy(it); }
    void operator()(stowage_weights *it) const noexcept { stowage_weights_destroy(it); }
    void operator()(stowage_direct_swap *it) const noexcept { stowage_direct_swap_destroy(it); }
    void operator()(stowage_pager *it) const noexcept { stowage_pager_destroy(it); }
    void operator()(stowage_tracked *it) const noexcept { stowage_untrack(it); }
    void operator()(stowage_registry *it) const noexcept { stowage_registry_destroy(it); }
    void operator()(stowage_draft *it) const noexcept { stowage_draft_destroy(it); }
};

// Owns a handle.
template <class T> using unique = std::unique_ptr<T, deleter>;

// Calls a function whose last argument gets a new handle, and owns that:
//
//     auto pager = stowage::make<stowage_pager>(stowage_pager_create, 48 << 20, nullptr);
template <class T, class Function, class... Arguments>
unique<T> make(Function function, Arguments &&...arguments) {
    T *handle = nullptr;
    check(function(std::forward<Arguments>(arguments)..., &handle));
    return unique<T>(handle);
}

// A struct of options or statistics, with its struct_size set and zeros elsewhere.
template <class T> constexpr T sized() noexcept {
    T value{};
    value.struct_size = sizeof value;
    return value;
}

// Keeps tracked bytes in RAM. It must end before they are untracked.
class pin {
public:
    explicit pin(stowage_tracked *tracked, std::uint32_t access = STOWAGE_ACCESS_READ)
        : tracked_(tracked) {
        check(stowage_pin(tracked, access, &data_));
    }

    pin(stowage_tracked *tracked, std::size_t offset, std::size_t size,
        std::uint32_t access = STOWAGE_ACCESS_READ)
        : tracked_(tracked), offset_(offset), size_(size), is_range_(true) {
        check(stowage_pin_range(tracked, offset, size, access, &data_));
    }

    pin(pin &&other) noexcept { swap(other); }

    pin &operator=(pin &&other) noexcept {
        pin(std::move(other)).swap(*this);
        return *this;
    }

    pin(const pin &) = delete;
    pin &operator=(const pin &) = delete;

    ~pin() {
        if (is_range_) {
            stowage_unpin_range(tracked_, offset_, size_);
        } else if (tracked_ != nullptr) {
            stowage_unpin(tracked_);
        }
    }

    [[nodiscard]] void *data() const noexcept { return data_; }

private:
    void swap(pin &other) noexcept {
        std::swap(tracked_, other.tracked_);
        std::swap(data_, other.data_);
        std::swap(offset_, other.offset_);
        std::swap(size_, other.size_);
        std::swap(is_range_, other.is_range_);
    }

    stowage_tracked *tracked_ = nullptr;
    void *data_ = nullptr;
    std::size_t offset_ = 0;
    std::size_t size_ = 0;
    bool is_range_ = false;
};

// An arena for std::pmr containers, which must end before it does. Threads may share it.
class memory_resource final : public std::pmr::memory_resource {
public:
    explicit memory_resource(const stowage_arena_options &options)
        : arena_(make<stowage_arena>(stowage_arena_create, &options)) {}

    // Containers hold its address.
    memory_resource(memory_resource &&) = delete;
    memory_resource &operator=(memory_resource &&) = delete;
    memory_resource(const memory_resource &) = delete;
    memory_resource &operator=(const memory_resource &) = delete;
    ~memory_resource() override = default;

    [[nodiscard]] stowage_arena *arena() const noexcept { return arena_.get(); }

private:
    void *do_allocate(std::size_t size, std::size_t align) override {
        void *block = nullptr;
        const stowage_status status = stowage_alloc(arena(), size, align, 0, &block);
        if (status != STOWAGE_OK) {
            throw bad_alloc(status);
        }
        return block;
    }

    void do_deallocate(void *block, std::size_t /*size*/, std::size_t /*align*/) override {
        stowage_free(arena(), block);
    }

    [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override {
        return this == &other;
    }

    unique<stowage_arena> arena_;
};

} // namespace stowage

#endif // STOWAGE_HPP
