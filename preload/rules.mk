# Other programs load it, so it has no sanitizer and needs only libc. It defines both the wide and
# the fortified names of functions, which the headers must therefore not redirect.
PRELOAD_SOURCES := $(sort $(wildcard preload/*.c))
PRELOAD_CPPFLAGS = -std=gnu17 -D_GNU_SOURCE -I. $(CPPFLAGS) -U_FORTIFY_SOURCE

$(PRELOAD): $(PRELOAD_SOURCES) $(wildcard preload/*.h) common/ring.h | $(REQUIREMENTS)
	@mkdir -p $(@D)
	@echo "CC $@"
	@$(CC) $(WARNINGS) $(CFLAGS) $(PRELOAD_CPPFLAGS) -fPIC -fvisibility=hidden -shared \
		-Wl,-z,now,-z,defs,-z,nodelete $(LDFLAGS) -o $@ $(PRELOAD_SOURCES)

$(BUILD)/preload/%.tidy: preload/%.c $(PRELOAD) .clang-tidy
	@mkdir -p $(@D)
	@clang-tidy --quiet $< -- $(PRELOAD_CPPFLAGS) 2>/dev/null && touch $@
