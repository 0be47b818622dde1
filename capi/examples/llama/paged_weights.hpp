// Puts the weights of an unmodified llama.cpp under a stowage pager.
//
// llama.cpp asks its evaluation callback about each node of the graph before it computes it, and
// tells it afterwards if the answer was yes. When asked, this points the node's weights at
// stowage's views of the file and pins them. When told, it unpins them.

#ifndef PAGED_WEIGHTS_HPP
#define PAGED_WEIGHTS_HPP

#include <exception>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include <llama.h>
#include <stowage.hpp>

class PagedWeights {
public:
    // The model at `path` has been loaded with `use_mmap` and without `use_extra_bufts`, so that
    // its tensors are the file's bytes. It must not be used but through `attach`.
    PagedWeights(const std::string &path, size_t budget);

    // Makes a context run on these weights, which must outlive it.
    void attach(llama_context_params &params);

    // Throws what went wrong during llama_decode, whose results are then void.
    void rethrow();

    // Called after each node that has weights, while they are still pinned.
    std::function<void()> on_node;

private:
    struct Weight {
        stowage::unique<stowage_tracked> tracked;
        char *data;
    };

    static bool callback(ggml_tensor *node, bool ask, void *self) noexcept;
    bool pin_sources(ggml_tensor *node);
    void pin_rows(const Weight &table, size_t row_size, const ggml_tensor *indices);

    stowage::unique<stowage_pager> pager_;
    std::unordered_map<std::string, Weight> weights_;
    std::vector<stowage::pin> pins_;
    std::exception_ptr failure_;
};

#endif
