#include "paged_weights.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ggml-cpp.h>

namespace {

// llama.cpp reads the whole file into a mapping of its own when it loads a model. No pager can
// evict a page that is mapped there, so that mapping is emptied, and then the page cache.
void undo_load(const std::string &path) {
    const std::string name = std::filesystem::canonical(path);
    std::ifstream maps("/proc/self/maps");
    bool is_mapped = false;
    for (std::string line; std::getline(maps, line);) {
        const size_t slash = line.find('/');
        if (slash != std::string::npos && line.substr(slash) == name) {
            void *first = nullptr;
            void *end = nullptr;
            char dash = 0;
            std::istringstream(line) >> first >> dash >> end;
            is_mapped = madvise(first, static_cast<char *>(end) - static_cast<char *>(first),
                                MADV_DONTNEED) == 0;
        }
    }
    if (!is_mapped) {
        throw std::runtime_error("llama.cpp has not mapped " + name + "; load it with use_mmap");
    }
    const int fd = open(name.c_str(), O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        throw std::system_error(errno, std::generic_category(), name);
    }
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
}

} // namespace

PagedWeights::PagedWeights(const std::string &path, size_t budget)
    : pager_(stowage::make<stowage_pager>(stowage_pager_create, budget, nullptr)) {
    const gguf_context_ptr index(gguf_init_from_file(path.c_str(), {/*no_alloc=*/true, nullptr}));
    if (!index) {
        throw std::runtime_error(path + " is not a GGUF file");
    }
    undo_load(path);
    const auto file =
        stowage::make<stowage_weights>(stowage_weights_open, path.c_str(), STOWAGE_FORMAT_RAW);
    for (int64_t id = 0; id < gguf_get_n_tensors(index.get()); id++) {
        const size_t offset =
            gguf_get_data_offset(index.get()) + gguf_get_tensor_offset(index.get(), id);
        const size_t size = gguf_get_tensor_size(index.get(), id);
        const auto view =
            stowage::make<stowage_view>(stowage_weights_view, file.get(), offset, size);
        auto info = stowage::sized<stowage_view_info>();
        stowage::check(stowage_view_get_info(view.get(), &info));
        weights_[gguf_get_tensor_name(index.get(), id)] = {
            stowage::make<stowage_tracked>(stowage_track_view, pager_.get(), view.get()),
            static_cast<char *>(info.data)};
    }
}

void PagedWeights::attach(llama_context_params &params) {
    params.cb_eval = callback;
    params.cb_eval_user_data = this;
}

void PagedWeights::rethrow() {
    if (failure_) {
        std::rethrow_exception(std::exchange(failure_, nullptr));
    }
}

// No exception may pass through llama.cpp. After one, the answer yes and then no ends the graph.
bool PagedWeights::callback(ggml_tensor *node, bool ask, void *self) noexcept {
    auto &paged = *static_cast<PagedWeights *>(self);
    try {
        if (ask) {
            return paged.pin_sources(node);
        }
        if (paged.on_node) {
            paged.on_node();
        }
    } catch (...) {
        paged.failure_ = std::current_exception();
    }
    paged.pins_.clear();
    return ask || !paged.failure_;
}

bool PagedWeights::pin_sources(ggml_tensor *node) {
    for (ggml_tensor *source : node->src) {
        if (source == nullptr) {
            continue;
        }
        const ggml_tensor *whole = source->view_src != nullptr ? source->view_src : source;
        const auto found = weights_.find(whole->name);
        if (found == weights_.end()) {
            continue;
        }
        const Weight &weight = found->second;
        source->data = weight.data + source->view_offs;
        // Indices that are an input are there already. Any others have yet to be computed.
        const ggml_tensor *indices = node->op == GGML_OP_GET_ROWS ? node->src[1] : nullptr;
        const bool has_indices = indices != nullptr && indices->op == GGML_OP_NONE;
        if (has_indices && source == whole && ggml_n_dims(source) == 2) {
            pin_rows(weight, source->nb[1], indices);
        } else {
            pins_.emplace_back(weight.tracked.get());
        }
    }
    return !pins_.empty();
}

// A token needs one row of the embedding table, which is the largest tensor.
void PagedWeights::pin_rows(const Weight &table, size_t row_size, const ggml_tensor *indices) {
    for (int64_t at = 0; at < ggml_nelements(indices); at++) {
        const auto row = static_cast<size_t>(static_cast<const int32_t *>(indices->data)[at]);
        pins_.emplace_back(table.tracked.get(), row * row_size, row_size);
    }
}
