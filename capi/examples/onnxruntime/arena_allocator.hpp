// An ONNX Runtime allocator on a stowage arena.

#ifndef ARENA_ALLOCATOR_HPP
#define ARENA_ALLOCATOR_HPP

#include <onnxruntime_cxx_api.h>
#include <stowage.hpp>

// Register it with an environment, which it must outlive, and give each session the setting
// session.use_env_allocators.
class ArenaAllocator : public OrtAllocator {
public:
    explicit ArenaAllocator(const stowage_arena_options &options)
        : OrtAllocator{}, arena_(stowage::make<stowage_arena>(stowage_arena_create, &options)) {
        version = ORT_API_VERSION;
        // Its kernels do not expect null. It catches this exception, as it does its own
        // allocator's, and fails the call with the message.
        Alloc = Reserve = [](OrtAllocator *self, size_t size) {
            void *block = nullptr;
            stowage::check(stowage_alloc(of(self).arena(), size, 64, 0, &block));
            return block;
        };
        Free = [](OrtAllocator *self, void *block) { stowage_free(of(self).arena(), block); };
        Info = [](const OrtAllocator *self) -> const OrtMemoryInfo * { return of(self).info_; };
    }

    [[nodiscard]] stowage_arena *arena() const { return arena_.get(); }

private:
    static const ArenaAllocator &of(const OrtAllocator *self) {
        return *static_cast<const ArenaAllocator *>(self);
    }

    stowage::unique<stowage_arena> arena_;
    Ort::MemoryInfo info_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
};

#endif
