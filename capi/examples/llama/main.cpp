// Generates text with llama.cpp, with or without a pager, and prints what that took.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <optional>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <llama-cpp.h>

#include "../measure.hpp"
#include "paged_weights.hpp"

namespace {

const char *const USAGE =
    "usage: llama MODEL.gguf [--budget MIB] [--tokens N] [--threads N] [--prompt TEXT] [--watch]\n"
    "Without a budget it is stock llama.cpp. --watch counts the file's pages in RAM after each "
    "node.";

struct Options {
    std::string model;
    std::string prompt = "The capital of France is";
    size_t budget = 0;
    size_t tokens = 24;
    size_t threads = 1;
    bool watch = false;
};

Options parse(const std::vector<std::string> &words) {
    Options options;
    for (size_t at = 0; at < words.size(); at++) {
        const std::string &word = words[at];
        const bool has_value = at + 1 < words.size();
        if (word == "--budget" && has_value) {
            options.budget = parse_count(words[++at]) << 20;
        } else if (word == "--tokens" && has_value) {
            options.tokens = parse_count(words[++at]);
        } else if (word == "--threads" && has_value) {
            options.threads = parse_count(words[++at]);
        } else if (word == "--prompt" && has_value) {
            options.prompt = words[++at];
        } else if (word == "--watch") {
            options.watch = true;
        } else if (options.model.empty() && word[0] != '-') {
            options.model = word;
        } else {
            throw std::invalid_argument(USAGE);
        }
    }
    if (options.model.empty() || options.prompt.empty() || options.tokens == 0 ||
        options.threads == 0) {
        throw std::invalid_argument(USAGE);
    }
    return options;
}

// The most bytes of a file that the kernel has had in RAM, whoever mapped them.
class Watch {
public:
    explicit Watch(const std::string &path)
        : size_(std::filesystem::file_size(path)), flags_((size_ + page_ - 1) / page_) {
        const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
        mapping_ = mmap(nullptr, size_, PROT_NONE, MAP_SHARED, fd, 0);
        close(fd);
    }
    Watch(const Watch &) = delete;
    Watch &operator=(const Watch &) = delete;
    ~Watch() { munmap(mapping_, size_); }

    // A count takes time, and can see both a frame that the worker evicts and the one that it loads
    // instead. So only the pages that two counts agree on were there together.
    void sample() {
        const std::vector<unsigned char> first = read();
        const std::vector<unsigned char> &second = read();
        size_t pages = 0;
        for (size_t at = 0; at < first.size(); at++) {
            pages += first[at] & second[at] & 1;
        }
        peak_ = std::max(peak_, pages * page_);
    }

    [[nodiscard]] size_t peak() const { return peak_; }

private:
    const std::vector<unsigned char> &read() {
        if (mincore(mapping_, size_, flags_.data()) != 0) {
            throw std::runtime_error("cannot count the model's pages");
        }
        return flags_;
    }

    size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    size_t size_;
    std::vector<unsigned char> flags_;
    void *mapping_;
    size_t peak_ = 0;
};

double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

double bytes_read() { return proc_number("/proc/self/io", "read_bytes:"); }

llama_model_ptr load_model(const std::string &path) {
    llama_log_set(
        [](ggml_log_level level, const char *text, void *) {
            if (level == GGML_LOG_LEVEL_ERROR) {
                std::fputs(text, stderr);
            }
        },
        nullptr);
    llama_backend_init();
    ggml_backend_dev_t only_the_cpu[] = {nullptr};
    llama_model_params params = llama_model_default_params();
    params.devices = only_the_cpu;
    params.use_mmap = true;
    // Repacking would copy the weights into memory that nothing can evict.
    params.use_extra_bufts = false;
    llama_model_ptr model(llama_model_load_from_file(path.c_str(), params));
    if (!model) {
        throw std::runtime_error("cannot load " + path);
    }
    return model;
}

std::vector<llama_token> tokenize(const llama_vocab *vocab, const std::string &text) {
    const auto size = static_cast<int32_t>(text.size());
    std::vector<llama_token> tokens(text.size() + 2);
    const int32_t count =
        llama_tokenize(vocab, text.data(), size, tokens.data(), size + 2, true, false);
    if (count <= 0) {
        throw std::runtime_error("cannot tokenize the prompt");
    }
    tokens.resize(count);
    return tokens;
}

void print_token(const llama_vocab *vocab, llama_token token) {
    char piece[256];
    const int32_t size = llama_token_to_piece(vocab, token, piece, sizeof piece, 0, false);
    std::fwrite(piece, 1, std::max(size, 0), stdout);
}

void run(const Options &options) {
    const double start = now();
    const llama_model_ptr model = load_model(options.model);
    const llama_vocab *vocab = llama_model_get_vocab(model.get());
    std::vector<llama_token> batch = tokenize(vocab, options.prompt);

    llama_context_params params = llama_context_default_params();
    params.n_ctx = static_cast<uint32_t>(batch.size() + options.tokens);
    params.n_batch = static_cast<uint32_t>(batch.size());
    params.n_ubatch = 16;
    params.n_threads = params.n_threads_batch = static_cast<int32_t>(options.threads);
    std::optional<Watch> watch;
    std::optional<PagedWeights> paged;
    if (options.budget != 0) {
        paged.emplace(options.model, options.budget).attach(params);
    }
    if (options.watch) {
        Watch &pages = watch.emplace(options.model);
        if (paged) {
            paged->on_node = [&pages] { pages.sample(); };
        }
    }
    const llama_context_ptr context(llama_init_from_model(model.get(), params));
    if (!context) {
        throw std::runtime_error("cannot make a context");
    }

    Digest digest;
    const auto step = [&] {
        const int32_t status = llama_decode(
            context.get(), llama_batch_get_one(batch.data(), static_cast<int32_t>(batch.size())));
        if (paged) {
            paged->rethrow();
        }
        if (status != 0) {
            throw std::runtime_error("llama_decode failed with " + std::to_string(status));
        }
        if (watch) {
            watch->sample();
        }
        const float *logits = llama_get_logits_ith(context.get(), -1);
        const int32_t count = llama_vocab_n_tokens(vocab);
        digest.add(logits, count);
        batch = {static_cast<llama_token>(std::max_element(logits, logits + count) - logits)};
    };
    step();
    const double first_token = now();
    const double read_before = bytes_read();
    for (size_t count = 0; count < options.tokens; count++) {
        print_token(vocab, batch[0]);
        step();
    }

    const auto tokens = static_cast<double>(options.tokens);
    std::printf("\nlogits: %016llx\n", digest.value());
    std::printf("seconds to the first token: %.2f\n", first_token - start);
    std::printf("tokens a second: %.1f\n", tokens / (now() - first_token));
    std::printf("MiB read a token: %.0f\n", (bytes_read() - read_before) / MIB / tokens);
    std::printf("MiB of anonymous RAM: %.0f\n",
                proc_number("/proc/self/status", "RssAnon:") / 1024);
    if (watch) {
        std::printf("KiB of the file in RAM at most: %zu\n", watch->peak() >> 10);
    }
}

} // namespace

int main(int count, char **words) {
    try {
        run(parse({words + 1, words + count}));
    } catch (const std::exception &error) {
        std::fprintf(stderr, "error: %s\n", error.what());
        return 1;
    }
}
