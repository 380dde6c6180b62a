#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* From 16384 on, a number is how Linux shows a LUN that SAM numbers 16384 lower. */
#define LUN_MAX 32767

#define SOURCE_FORMS "iscsi://HOST[:PORT]/IQN/LUN, rbd://POOL/IMAGE or a directory"

/* Whether the text is meant as a URL, well formed or not. */
bool source_is_url(const char *text);

/*
 * Parses an iscsi:// or rbd:// URL; any other text is a directory and is kept as it is. Does no
 * I/O. An error never repeats text that could be a secret.
 */
int source_parse(const char *text, struct source *source, struct error *error);

/* Parses [iscsi://]HOST[:PORT][/IQN], a place to look for LUNs. The target may stay empty. */
int source_parse_host(const char *text, struct source *source, struct error *error);

/* Gives HOST[:PORT][,TAG] its canonical form, which has a port and no portal group tag. */
int source_parse_portal(const char *text, char portal[PORTAL_SIZE], struct error *error);

/* Makes it the source of that LUN, behind the same portal. */
void source_set_lun(struct source *source, const char *target, int lun);

/* Whether this can be the name of a target or an initiator. */
bool iscsi_name_is_valid(const char *name);
