/* The source that names an image of Ceph RBD. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

#define RBD_SOURCE_FORM "rbd://POOL/[NAMESPACE/]IMAGE[@SNAPSHOT]"

/* Whether the text is meant as one, well formed or not. */
bool rbd_source_is_meant(const char *text);

/* An error never repeats text that could be a key. */
int rbd_source_parse(const char *text, struct source *source, struct error *error);

/* The image as the program `rbd` takes it, quoted for a shell if need be. For g_free(). */
char *rbd_source_quote(const struct source *source);
