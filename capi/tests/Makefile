# Builds the tests in the current directory, against the library that pkg-config finds:
#
#   make -f path/to/capi/tests/Makefile static shared

VPATH := $(dir $(MAKEFILE_LIST))
SANITIZE ?= -fsanitize=address,undefined -fno-sanitize-recover=all
WARNINGS := -Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror
CPPFLAGS += $(shell pkg-config --cflags stowage) -D_DEFAULT_SOURCE -D_FILE_OFFSET_BITS=64 \
    -DINSTALLED_VERSION='"$(shell pkg-config --modversion stowage)"'
CFLAGS += -std=c99 -g $(WARNINGS) -Wstrict-prototypes $(SANITIZE)
CXXFLAGS += -std=c++17 -g $(WARNINGS) -Wno-psabi $(SANITIZE)
LIBDIR := $(shell pkg-config --variable=libdir stowage)
OBJECTS := $(addsuffix .o,$(basename $(notdir $(wildcard $(VPATH)*.c $(VPATH)*.cpp))))

static: $(OBJECTS)
	$(CXX) $(SANITIZE) $(LDFLAGS) -o $@ $^ \
	    $(patsubst -lstowage,-l:libstowage.a,$(shell pkg-config --static --libs stowage))

shared: $(OBJECTS)
	$(CXX) $(SANITIZE) $(LDFLAGS) -o $@ $^ $(shell pkg-config --libs stowage) -pthread -Wl,-rpath,$(LIBDIR)

# Its loops run over megabytes.
check.o: CFLAGS += -O2
