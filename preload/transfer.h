/* A read or write as the program asks for it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/uio.h>

#define AT_POSITION ((off_t)-1)

/* In place of a result: the call is left to libc. */
#define NOT_SERVED ((ssize_t)-2)

struct descriptor;

struct transfer {
    int fd;
    const struct iovec *parts;
    int count;
    off_t offset; /* or AT_POSITION */
};

/* The sum of the parts; 0 if that is above `most`, or if the kernel is sure to refuse them. */
size_t transfer_length(const struct transfer *transfer, size_t most);

void transfer_gather(const struct transfer *transfer, uint8_t *bytes);
void transfer_scatter(const struct transfer *transfer, const uint8_t *bytes, size_t length);

/*
 * Moves the position on in one step, so that nobody who shares it gets the same bytes. Returns
 * where they start, or -1. What is then not transferred has to be given back.
 */
off_t transfer_claim(const struct transfer *transfer, size_t length);
void transfer_give_back(const struct transfer *transfer, size_t length, ssize_t result);

/*
 * A claim and its transfer are several calls, between which dup2() could give the number another
 * file. So a position is served only in a process with one task, and with signals held back.
 */
bool transfer_can_be_served(const struct transfer *transfer);

/* Runs `serve` so. This is the call's cancellation point, and it keeps errno unless that fails. */
typedef ssize_t transfer_server(struct descriptor *descriptor, const struct transfer *transfer);
ssize_t transfer_run(transfer_server *serve, struct descriptor *descriptor,
                     const struct transfer *transfer);
