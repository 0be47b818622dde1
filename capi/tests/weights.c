// Weight files, safetensors and the warm cache.

#include "check.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void has_tensor(const stowage_weights *weights, const char *name, size_t size, size_t seed) {
    stowage_view *view;
    unsigned char copy[256];
    OK(stowage_weights_view_tensor(weights, name, &view));
    stowage_view_info info = info_of(view);
    CHECK(info.size == size && (uintptr_t)info.data > 4096 && is_filled(info.data, size, seed));
    CHECK(info.fd == -1 && !info.writable);
    stowage_view_destroy(view);
    OK(stowage_weights_read_tensor(weights, name, size, copy));
    CHECK(is_filled(copy, size, seed));
    INVALID(stowage_weights_read_tensor(weights, name, size + 1, copy), "not the tensor's size");
}

static bool has_name(const stowage_weights *weights, size_t index, const char *wanted) {
    const char *name;
    OK(stowage_weights_tensor_name(weights, index, &name));
    return name && wanted ? strcmp(name, wanted) == 0 : name == wanted;
}

TEST(a_raw_file_is_viewed_and_read_by_offset) {
    write_pattern("raw", 10000, 0);
    stowage_weights *weights;
    stowage_view *view, *other;
    unsigned char copy[100];
    OK(stowage_weights_open("raw", STOWAGE_FORMAT_RAW, &weights));
    OK(stowage_weights_view(weights, 4097, 5903, &view));
    OK(stowage_weights_read(weights, 9900, 100, copy));
    CHECK(is_filled(copy, 100, 9900));
    OK(stowage_weights_read(weights, 10000, 0, NULL));
    FAILS(stowage_weights_read(weights, 9901, 100, copy), STOWAGE_INVALID_DATA, "past the end");
    FAILS(stowage_weights_view(weights, UINT64_MAX, 2, &other), STOWAGE_INVALID_DATA,
          "past the end");
    FAILS(stowage_weights_view(weights, 2, SIZE_MAX, &other), STOWAGE_INVALID_DATA, "past the end");
    FAILS(stowage_weights_view_tensor(weights, "a", &other), STOWAGE_UNSUPPORTED, "no names");
    stowage_weights_destroy(weights);
    CHECK(is_filled(info_of(view).data, 5903, 4097));
    stowage_view_destroy(view);

    FAILS(stowage_weights_open("missing", STOWAGE_FORMAT_RAW, &weights), STOWAGE_NOT_FOUND,
          "errno 2");
    FAILS(stowage_weights_open("raw", STOWAGE_FORMAT_SAFETENSORS, &weights), STOWAGE_INVALID_DATA,
          "safetensors");
    INVALID(stowage_weights_open("raw", 3, &weights), "`format`");
}

TEST(a_descriptor_stays_the_callers_and_may_hold_more_than_weights) {
    write_pattern("package", 1000, 0);
    int fd = open("package", O_RDONLY);
    stowage_weights *section, *rest, *other;
    OK(stowage_weights_open_fd(fd, 100, 50, STOWAGE_FORMAT_RAW, &section));
    OK(stowage_weights_open_fd(fd, 950, 0, STOWAGE_FORMAT_RAW, &rest));
    FAILS(stowage_weights_open_fd(fd, 1001, 0, STOWAGE_FORMAT_RAW, &other), STOWAGE_INVALID_DATA,
          "past the end");
    INVALID(stowage_weights_open_fd(fd, 0, 0, STOWAGE_FORMAT_SAFETENSORS_INDEX, &other),
            "needs a path");
    CHECK(close(fd) == 0);
    INVALID(stowage_weights_open_fd(fd, 0, 0, STOWAGE_FORMAT_RAW, &other), "`fd` is not open");

    unsigned char first[50], second[50];
    OK(stowage_weights_read(section, 0, 50, first));
    OK(stowage_weights_read(rest, 0, 50, second));
    CHECK(is_filled(first, 50, 100) && is_filled(second, 50, 950));
    FAILS(stowage_weights_read(section, 1, 50, first), STOWAGE_INVALID_DATA, "past the end");
    stowage_weights_destroy(section);
    stowage_weights_destroy(rest);
}

#define ENTRY(name, dtype, dims, offsets)                                                          \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" dims "],\"data_offsets\":[" offsets "]}"

TEST(safetensors_have_names_and_shapes) {
    write_safetensors(
        "model",
        "{" ENTRY("w", "F32", "2,3", "0,24") "," ENTRY("empty", "I64", "0,5", "24,24") "," ENTRY(
            "scale", "BF16", "", "24,26") "}",
        26, 0);
    stowage_weights *weights;
    OK(stowage_weights_open("model", STOWAGE_FORMAT_SAFETENSORS, &weights));
    CHECK(has_name(weights, 0, "empty") && has_name(weights, 2, "w") && has_name(weights, 3, NULL));
    has_tensor(weights, "w", 24, 0);
    has_tensor(weights, "empty", 0, 0);
    has_tensor(weights, "scale", 2, 24);
    stowage_shape shape;
    OK(stowage_weights_tensor_shape(weights, "w", &shape));
    CHECK(shape.dtype == STOWAGE_DTYPE_F32 && shape.rank == 2 && shape.dims[1] == 3 &&
          shape.size == 24);
    OK(stowage_weights_tensor_shape(weights, "scale", &shape));
    CHECK(shape.dtype == STOWAGE_DTYPE_BF16 && shape.rank == 0 && shape.size == 2);
    FAILS(stowage_weights_tensor_shape(weights, "x", &shape), STOWAGE_NOT_FOUND, "no tensor");
    FAILS(stowage_weights_read(weights, 0, 1, &shape), STOWAGE_UNSUPPORTED, "use names");
    stowage_weights_destroy(weights);
}

TEST(each_element_type_has_the_number_of_its_name) {
#define TYPE(name, bits)                                                                           \
    {                                                                                              \
        #name, STOWAGE_DTYPE_##name, bits                                                          \
    }
    static const struct {
        const char *name;
        uint32_t code, bits;
    } types[] = {TYPE(U8, 8),      TYPE(I8, 8),          TYPE(U16, 16),        TYPE(I16, 16),
                 TYPE(U32, 32),    TYPE(I32, 32),        TYPE(U64, 64),        TYPE(I64, 64),
                 TYPE(F16, 16),    TYPE(F32, 32),        TYPE(F64, 64),        TYPE(BF16, 16),
                 TYPE(BOOL, 8),    TYPE(C64, 64),        TYPE(F8_E5M2, 8),     TYPE(F8_E4M3, 8),
                 TYPE(F8_E8M0, 8), TYPE(F8_E5M2FNUZ, 8), TYPE(F8_E4M3FNUZ, 8), TYPE(F6_E2M3, 6),
                 TYPE(F6_E3M2, 6), TYPE(F4, 4)};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        char header[100];
        snprintf(header, sizeof header, "{" ENTRY("t", "%s", "8", "0,%u") "}", types[i].name,
                 types[i].bits);
        write_safetensors("typed", header, types[i].bits, 0);
        stowage_weights *weights;
        stowage_shape shape;
        OK(stowage_weights_open("typed", STOWAGE_FORMAT_SAFETENSORS, &weights));
        OK(stowage_weights_tensor_shape(weights, "t", &shape));
        CHECK(shape.dtype == types[i].code && shape.dtype == i + 1 && shape.size == types[i].bits);
        stowage_weights_destroy(weights);
    }
}

TEST(a_name_with_a_nul_is_not_cut_short) {
    write_safetensors("odd", "{" ENTRY("a\\u0000b", "U8", "1", "0,1") "}", 1, 0);
    stowage_weights *weights;
    const char *name;
    OK(stowage_weights_open("odd", STOWAGE_FORMAT_SAFETENSORS, &weights));
    FAILS(stowage_weights_tensor_name(weights, 0, &name), STOWAGE_INVALID_DATA, "NUL");
    stowage_weights_destroy(weights);
}

TEST(an_index_joins_shards) {
    const char index[] = "{\"weight_map\":{\"a\":\"one\",\"b\":\"two\"}}";
    write_file("index.json", index, strlen(index));
    write_safetensors("one", "{" ENTRY("a", "U8", "10", "0,10") "}", 10, 1);
    write_safetensors("two", "{" ENTRY("b", "U8", "20", "0,20") "}", 20, 2);
    stowage_weights *weights;
    OK(stowage_weights_open("index.json", STOWAGE_FORMAT_SAFETENSORS_INDEX, &weights));
    has_tensor(weights, "a", 10, 1);
    has_tensor(weights, "b", 20, 2);
    stowage_weights_destroy(weights);
}

static stowage_draft *start_cold(const char *fingerprint, uint32_t verify, const char *why) {
    stowage_weights *weights;
    stowage_draft *draft;
    const char *reason;
    OK(stowage_warm_open("cache", fingerprint, strlen(fingerprint), verify, &weights, &draft));
    OK(stowage_draft_reason(draft, &reason));
    CHECK(!weights && strstr(reason, why));
    return draft;
}

static stowage_weights *start_warm(const char *fingerprint, uint32_t verify) {
    stowage_weights *weights;
    stowage_draft *draft;
    OK(stowage_warm_open("cache", fingerprint, strlen(fingerprint), verify, &weights, &draft));
    CHECK(weights && !draft);
    return weights;
}

// An image of 3 rows, padded to 64 bytes each, and an empty tensor.
static stowage_shape declare(stowage_draft *draft) {
    const size_t dims[] = {3, 5, 4}, aligns[] = {0, 64, 0};
    stowage_shape image, empty;
    OK(stowage_shape_init(STOWAGE_DTYPE_U8, 3, dims, NULL, aligns, &image));
    OK(stowage_shape_init(STOWAGE_DTYPE_F32, 1, aligns, NULL, NULL, &empty));
    OK(stowage_draft_declare(draft, "image", &image, 4096));
    OK(stowage_draft_declare(draft, "empty", &empty, 0));
    return image;
}

static stowage_shape build_cache(void) {
    stowage_draft *draft = start_cold("v1", STOWAGE_VERIFY_FIRST_USE, "missing");
    stowage_shape image = declare(draft);
    void *data;
    OK(stowage_draft_tensor(draft, "image", &data));
    CHECK((uintptr_t)data % 4096 == 0);
    fill(data, image.size, 5);
    stowage_weights *weights;
    OK(stowage_draft_commit(draft, &weights));
    stowage_draft_destroy(draft);
    has_tensor(weights, "image", 192, 5);
    stowage_weights_destroy(weights);
    return image;
}

TEST(a_committed_cache_starts_warm_for_its_fingerprint) {
    stowage_shape image = build_cache(), shape;
    stowage_weights *weights = start_warm("v1", STOWAGE_VERIFY_AT_OPEN);
    stowage_draft_destroy(start_cold("v2", STOWAGE_VERIFY_FIRST_USE, "another fingerprint"));
    OK(stowage_warm_remove("cache"));
    OK(stowage_warm_remove("cache"));
    CHECK(access("cache", F_OK) != 0);

    CHECK(has_name(weights, 0, "image") && has_name(weights, 1, "empty") &&
          has_name(weights, 2, NULL));
    OK(stowage_weights_tensor_shape(weights, "image", &shape));
    CHECK(memcmp(&shape, &image, sizeof shape) == 0);
    FAILS(stowage_weights_tensor_shape(weights, "x", &shape), STOWAGE_NOT_FOUND, "no tensor");
    has_tensor(weights, "image", 192, 5);
    has_tensor(weights, "empty", 0, 0);
    stowage_weights_destroy(weights);
}

TEST(damage_is_found_when_the_caller_asks) {
    build_cache();
    int fd = open("cache", O_WRONLY);
    CHECK(pwrite(fd, "damage", 6, 4096 + 10) == 6 && close(fd) == 0);
    stowage_draft_destroy(start_cold("v1", STOWAGE_VERIFY_AT_OPEN, "damaged"));
    unsigned char copy[192];
    stowage_weights *weights = start_warm("v1", STOWAGE_VERIFY_NEVER);
    OK(stowage_weights_read_tensor(weights, "image", 192, copy));
    stowage_weights_destroy(weights);
    weights = start_warm("v1", STOWAGE_VERIFY_FIRST_USE);
    FAILS(stowage_weights_read_tensor(weights, "image", 192, copy), STOWAGE_INVALID_DATA,
          "damaged");
    stowage_weights_destroy(weights);
    OK(stowage_warm_remove("cache"));
}

TEST(a_draft_refuses_steps_out_of_turn) {
    stowage_draft *draft = start_cold("", STOWAGE_VERIFY_FIRST_USE, "missing");
    stowage_shape image = declare(draft);
    stowage_weights *weights;
    void *data;
    FAILS(stowage_draft_declare(draft, "image", &image, 0), STOWAGE_ALREADY_EXISTS,
          "name is taken");
    INVALID(stowage_draft_declare(draft, "odd", &image, 100), "`align`");
    FAILS(stowage_draft_tensor(draft, "x", &data), STOWAGE_NOT_FOUND, "no tensor");
    INVALID(stowage_draft_declare(draft, "late", &image, 0), "declare all tensors first");
    INVALID(stowage_draft_commit(draft, &weights), "never filled");
    INVALID(stowage_draft_tensor(draft, "image", &data), "open the cache again");
    stowage_draft_destroy(draft);
    CHECK(access("cache", F_OK) != 0);

    write_pattern("precious", 100, 0);
    FAILS(stowage_warm_open("precious", NULL, 0, 0, &weights, &draft), STOWAGE_ALREADY_EXISTS,
          "cache");
    FAILS(stowage_warm_remove("precious"), STOWAGE_ALREADY_EXISTS, "cache");
    INVALID(stowage_warm_open("cache", NULL, 0, 3, &weights, &draft), "`verify`");
}
