.PHONY: install install-guest install-storage uninstall deb

PREFIX ?= /usr/local
UNIT_DIR ?= $(PREFIX)/lib/systemd/system
UDEV_RULES_DIR ?= $(PREFIX)/lib/udev/rules.d

# $(call place,MODE,DIRECTORY,FILES) installs them; `make uninstall` redefines it.
place = install -D -m $1 -t "$(DESTDIR)$2" $3
# The same for text that names our programs, which is written as if PREFIX were /usr.
place_text = $(call place,$1,$2,$3) && cd "$(DESTDIR)$2" && \
	sed -i -E 's,/usr/(sbin|libexec)/bass,$(PREFIX)/\1/bass,' $(notdir $3)
# $(call alias,DIRECTORY,FILE,NAMES) gives an installed file more names.
alias = $(foreach name,$3,ln -sf $2 "$(DESTDIR)$1/$(name)";)

# To remount, mount(8) looks for a helper by the type that the mount table shows.
REMOUNT_HELPERS := mount.fuseblk.bass mount.fuse.bass
GUEST_MANUALS := $(addprefix $(BUILD)/man/,bassctl.8 bassd.8 mount.bass.8)

define guest_files
$(call place,755,$(PREFIX)/sbin,$(BUILD)/bassd $(BUILD)/bassctl)
$(call place_text,755,$(PREFIX)/sbin,packaging/mount.bass)
$(call alias,$(PREFIX)/sbin,mount.bass,$(REMOUNT_HELPERS))
$(call place,644,$(PREFIX)/lib/bass,$(PRELOAD))
$(call place,755,$(PREFIX)/libexec/bass,packaging/volumes)
$(call place_text,644,$(UNIT_DIR),bass.service packaging/bass@.service packaging/bass-devices.service)
$(call place,644,$(UDEV_RULES_DIR),packaging/60-bass.rules)
$(call place,644,$(PREFIX)/share/bash-completion/completions,packaging/completion/bassctl)
$(call place,644,$(PREFIX)/share/man/man5,$(BUILD)/man/bass.conf.5)
$(call place,644,$(PREFIX)/share/man/man8,$(GUEST_MANUALS))
$(call alias,$(PREFIX)/share/man/man8,mount.bass.8,$(REMOUNT_HELPERS:=.8))
endef

define storage_files
$(call place,755,$(PREFIX)/sbin,$(BUILD)/bass-target)
$(call place,755,$(PREFIX)/libexec/bass-target,packaging/mailbox-lun)
$(call place_text,644,$(UNIT_DIR),packaging/bass-target@.service)
$(call place,644,$(PREFIX)/share/man/man8,$(BUILD)/man/bass-target.8)
endef

install: install-guest install-storage ## install under DESTDIR and PREFIX (/usr/local)

install-guest: $(BUILD)/bassd $(BUILD)/bassctl $(PRELOAD) $(GUEST_MANUALS) $(BUILD)/man/bass.conf.5
	$(guest_files)

install-storage: $(BUILD)/bass-target $(BUILD)/man/bass-target.8
	$(storage_files)

uninstall: place = rm -f $(foreach file,$(notdir $3),"$(DESTDIR)$2/$(file)")
uninstall: place_text = $(place)
uninstall: alias = $(call place,,$1,$3)
uninstall: ## remove what `make install` installed
	$(guest_files)
	$(storage_files)

$(BUILD)/man/%: docs/man/%.scd | $(REQUIREMENTS)
	@mkdir -p $(@D)
	scdoc <$< >$@

# dpkg-buildpackage cleans its tree and writes beside it, so it gets a copy.
DEB_SOURCES := Makefile bass.service agent bpf cli common debian docs fuse packaging preload target

deb: build/deb/built ## build the packages bass and bass-target into build/deb/
	@ls build/deb/*.deb

build/deb/built: $(shell find $(DEB_SOURCES) -type f 2>/dev/null)
	@packaging/install-deps build deb
	rm -rf $(@D)
	mkdir -p $(@D)/bass
	cp -r $(DEB_SOURCES) $(@D)/bass
	cd $(@D)/bass && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign --no-check-builddeps
	rm -rf $(@D)/bass
	touch $@
