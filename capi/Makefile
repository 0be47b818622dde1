# Builds libstowage, and installs it with its headers and the files for pkg-config and CMake.
#
#   make -C capi install PREFIX=$HOME/.local
#   make -C capi install PREFIX=/usr DESTDIR=/tmp/root \
#       TARGET=aarch64-unknown-linux-gnu CROSS_COMPILE=aarch64-linux-gnu-
#
# After `make`, `make install` runs no cargo, so it works under sudo.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../target
# The folder in which cargo leaves the libraries.
BUILD ?= $(CARGO_TARGET_DIR)/$(if $(TARGET),$(TARGET)/)capi

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
SONAME := $(shell grep -o 'libstowage\.so\.[0-9]*' build.rs)
SOURCES := $(shell find src ../src ../backends -name '*.rs') build.rs Cargo.toml ../Cargo.toml ../Cargo.lock
RUST_ARCHIVE := $(BUILD)/libstowage_capi.a
ifdef TARGET
CARGO_FLAGS += --target $(TARGET) --config "target.$(TARGET).linker='$(CROSS_COMPILE)gcc'"
endif

.PHONY: all install uninstall
.DELETE_ON_ERROR:

all: $(BUILD)/libstowage.a $(BUILD)/$(SONAME)

$(RUST_ARCHIVE): $(SOURCES)
	$(CARGO) build --locked --profile capi -p stowage-capi --target-dir $(CARGO_TARGET_DIR) $(CARGO_FLAGS)
	touch $@

$(BUILD)/$(SONAME): $(RUST_ARCHIVE)
	$(CROSS_COMPILE)strip --strip-unneeded -o $@ $(BUILD)/libstowage_capi.so

# Rust's archive exports its whole runtime, which would clash with that of another Rust library. So it
# becomes one object, with only what the API needs and only the API's names.
$(BUILD)/libstowage.a: $(RUST_ARCHIVE)
	$(CROSS_COMPILE)objcopy -R .llvmbc -R .llvmcmd $< $(BUILD)/libstowage_code.a
	$(CROSS_COMPILE)ld -r --gc-sections --force-group-allocation -o $(BUILD)/stowage.o \
	    $$(sed -n 's/^[a-z].*[ *]\(stowage_[a-z_]*\)(.*/-u \1/p' include/stowage.h) $(BUILD)/libstowage_code.a
	$(CROSS_COMPILE)objcopy --wildcard --keep-global-symbol 'stowage_*' --strip-unneeded $(BUILD)/stowage.o
	rm -f $@ $(BUILD)/libstowage_code.a
	$(CROSS_COMPILE)ar rcsD $@ $(BUILD)/stowage.o

lib = $(DESTDIR)$(LIBDIR)
include = $(DESTDIR)$(INCLUDEDIR)
# pkg-config wants a backslash before a space, and sed one before that.
escape = $(subst $() ,\\ ,$(1))
fill = sed -e 's|@VERSION@|$(VERSION)|' -e 's|@SONAME@|$(SONAME)|' -e 's|@PREFIX@|$(call escape,$(PREFIX))|' \
    -e 's|@LIBDIR@|$(call escape,$(LIBDIR))|' -e 's|@INCLUDEDIR@|$(call escape,$(INCLUDEDIR))|' \
    -e "s|@LIB_TO_INCLUDE@|$$(realpath -ms --relative-to="$(LIBDIR)" "$(INCLUDEDIR)")|" \
    packaging/$(1).in >"$(2)/$(1)" && chmod 644 "$(2)/$(1)"
check_prefix = case "$(PREFIX)" in /*) ;; *) echo "PREFIX must be an absolute path" >&2; exit 1;; esac

install: all
	@$(check_prefix)
	install -d "$(include)" "$(lib)/pkgconfig" "$(lib)/cmake/stowage"
	install -m 644 include/stowage.h include/stowage.hpp "$(include)"
	install -m 644 $(BUILD)/libstowage.a "$(lib)"
	install -m 755 $(BUILD)/$(SONAME) "$(lib)"
	ln -sf $(SONAME) "$(lib)/libstowage.so"
	$(call fill,stowage.pc,$(lib)/pkgconfig)
	$(call fill,stowage-config.cmake,$(lib)/cmake/stowage)
	$(call fill,stowage-config-version.cmake,$(lib)/cmake/stowage)

uninstall:
	@$(check_prefix)
	rm -f "$(include)/stowage.h" "$(include)/stowage.hpp" "$(lib)/pkgconfig/stowage.pc" \
	    "$(lib)/libstowage.a" "$(lib)/libstowage.so" "$(lib)/$(SONAME)"
	rm -rf "$(lib)/cmake/stowage"
