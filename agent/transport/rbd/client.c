#include "agent/transport/rbd/client.h"

#include <errno.h>
#include <inttypes.h>

void client_init(struct client *client, const struct transport_config *config, int completion_fd)
{
    *client = (struct client){
        .config = *config,
        .image = {.options = config->options,
                  .is_for_reading = config->inspecting || config->options->read_only,
                  .completion_fd = completion_fd},
        .ownership = {.config = &client->config, .image = &client->image, .local = lun_lock_new()},
        .quiesce = {.fd = config->quiesce_fd, .mutex = PTHREAD_MUTEX_INITIALIZER},
    };
}

void client_explain_ousting(const struct client *client, struct error *error)
{
    const char *source = client->config.options->source.text;
    if (client->image.is_for_reading)
        error_set(error,
                  "%s has been mounted for writing, so what is read may be wrong; unmount it",
                  source);
    else
        error_set(error, "another host has taken over %s; unmount it here", source);
}

static int open_image(struct client *client, struct error *error)
{
    struct image *image = &client->image;
    int result = image->cluster ? 0 : image_connect(image, error);
    if (result < 0 || image->handle)
        return result;
    result = image_open(image, error);
    if (result == 0 && !client->config.options->read_only)
        result = image_check_fit_for_writing(image, error);
    if (result == 0 && !image->is_for_reading)
        result = quiesce_watch(&client->quiesce, image, error);
    if (result < 0)
        image_close(image, &(struct error){0});
    return result;
}

static int close_image(struct client *client, struct error *error)
{
    quiesce_unwatch(&client->quiesce);
    return image_close(&client->image, error);
}

int client_begin(struct client *client, struct error *error)
{
    struct ownership *ownership = &client->ownership;
    int result = open_image(client, error);
    if (result == 0)
        result =
            (client->config.inspecting ? ownership_inspect : ownership_begin)(ownership, error);
    if (result == 0)
        result = image_size(&client->image, &client->size, error);
    /* Left open, our watch would hold up the holder's snapshots for 30 s. */
    if (result < 0)
        close_image(client, &(struct error){0});
    return result;
}

int client_check(struct client *client, struct error *error)
{
    int result = ownership_check(&client->ownership, error);
    if (result == 0)
        result = image_size(&client->image, &client->found_size, error);
    if (result == OUSTED)
        client_explain_ousting(client, error);
    if (result == 0 && client->found_size < client->size)
        return fail(error, OUSTED,
                    "%s has been shrunk to %" PRIu64 " bytes while mounted, and has lost the rest",
                    client->config.options->source.text, client->found_size);
    return result;
}

int client_reconnect(struct client *client, struct error *error)
{
    int result = open_image(client, error);
    if (result == OUSTED)
        client_explain_ousting(client, error);
    return result ?: client_check(client, error);
}

int client_reserve(struct client *client, struct error *error)
{
    return ownership_resume(&client->ownership, error);
}

int client_resize(struct client *client, struct error *error)
{
    int result = client_check(client, error);
    if (result == 0)
        client->size = client->found_size;
    return result;
}

/* Closed, and not only unlocked: a watch that outlives its process holds up snapshots for 30 s. */
int client_hand_over(struct client *client, struct error *error)
{
    if (client->ownership.state == OWNERSHIP_HELD)
        client->ownership.state = OWNERSHIP_HANDED_OVER;
    return close_image(client, error);
}

int client_release(struct client *client, struct error *error)
{
    return close_image(client, error) ?: ownership_end(&client->ownership, error);
}

void client_save(const struct client *client, struct parcel *state)
{
    parcel_put_text(state, "rbd.id", client->image.id);
    parcel_put_text(state, "rbd.identity", client->image.identity);
    parcel_put_number(state, "rbd.size", client->size);
    ownership_save(&client->ownership, state);
}

void client_inherit(struct client *client, struct parcel *state)
{
    struct image *image = &client->image;
    g_strlcpy(image->id, parcel_text(state, "rbd.id"), sizeof image->id);
    g_strlcpy(image->identity, parcel_text(state, "rbd.identity"), sizeof image->identity);
    client->size = parcel_number(state, "rbd.size");
    ownership_inherit(&client->ownership, state);
}
