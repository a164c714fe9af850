/* Runs an exported model for driver.py, which describes what passes between them.
 *
 * driver THREADS
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "net.h"

/* Each part has an allocation of its own, so that Valgrind sees a read beyond it. */
static void *receive(int64_t size) {
    void *bytes = malloc(size ? size : 1);
    if (!bytes || fread(bytes, 1, size, stdin) != (size_t)size) exit(2);
    return bytes;
}

static int64_t receive_number(void) {
    int64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1) exit(2);
    return number;
}

static void send_number(int64_t number) { fwrite(&number, sizeof number, 1, stdout); }

static void send_bytes(const void *bytes, int64_t size) {
    send_number(size);
    fwrite(bytes, 1, size, stdout);
}

static int64_t nanoseconds(void) {
#ifdef _WIN32
    return clock() * (1000000000LL / CLOCKS_PER_SEC);
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
#endif
}

static void serve(net *model, int64_t runs) {
    const int64_t *shapes[NET_INPUTS + 1];
    const void *inputs[NET_INPUTS + 1];
    int64_t *widths = receive(receive_number()), *times = calloc(runs, sizeof *times);
    for (int i = 0; i < NET_INPUTS; i++) {
        shapes[i] = receive(receive_number());
        inputs[i] = receive(receive_number());
    }
    int status = NET_OK;
    for (int64_t run = 0; run < runs && status == NET_OK; run++) {
        int64_t start = nanoseconds();
        status = net_reshape(model, shapes);
        if (status == NET_OK) status = net_invoke(model, inputs);
        times[run] = nanoseconds() - start;
    }
    send_number(status);
    send_bytes(net_error(model), strlen(net_error(model)));
    send_bytes(times, runs * sizeof *times);
    for (int i = 0; i < NET_OUTPUTS && status == NET_OK; i++) {
        int rank;
        const int64_t *shape;
        const void *elements = net_output(model, i, &rank, &shape);
        int64_t size = widths[i];
        for (int axis = 0; axis < rank; axis++) size *= shape[axis];
        send_bytes(shape, rank * sizeof *shape);
        send_bytes(elements, size);
    }
    fflush(stdout);
    for (int i = 0; i < NET_INPUTS; i++) {
        free((void *)shapes[i]);
        free((void *)inputs[i]);
    }
    free(widths);
    free(times);
}

int main(int count, char **arguments) {
#ifdef _WIN32
    _setmode(0, _O_BINARY);
    _setmode(1, _O_BINARY);
#endif
    net *model = net_create(count > 1 ? atoi(arguments[1]) : 1);
    if (!model) {
        fprintf(stderr, "%s\n", net_error(NULL));
        return 1;
    }
    for (int64_t runs; fread(&runs, sizeof runs, 1, stdin) == 1;) serve(model, runs);
    net_destroy(model);
    return 0;
}
