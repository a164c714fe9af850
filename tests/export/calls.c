/* Uses two exported models as a C program may, rightly and wrongly. test_interface.py has them. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "frozen.h"
#include "wide.h"

enum { ROWS = 96, WIDTH = 64 };

/* The linker sends the models' calls of these here. */
static _Atomic long allocations, largest, started, joined;
static _Atomic int is_out_of_memory, is_out_of_threads;
void *__real_calloc(size_t, size_t);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_join(pthread_t, void **);

void *__wrap_calloc(size_t count, size_t size) {
    allocations++;
    largest = (long)(count * size) > largest ? (long)(count * size) : largest;
    return is_out_of_memory ? NULL : __real_calloc(count, size);
}

int __wrap_pthread_create(pthread_t *id, const pthread_attr_t *how, void *(*run)(void *), void *on) {
    if (is_out_of_threads) return 11;
    started++;
    return __real_pthread_create(id, how, run, on);
}

int __wrap_pthread_join(pthread_t id, void **result) {
    joined++;
    return __real_pthread_join(id, result);
}

/* Three processors, whatever this machine has. */
int __wrap_sched_getaffinity(int process, size_t size, unsigned char *mask) {
    memset(mask, process, size);
    mask[0] = 5, mask[9] = 16;
    return 0;
}

static int reshape(wide *model, int64_t rows, int64_t width) {
    const int64_t shape[] = {rows, width};
    const int64_t *shapes[] = {shape};
    return wide_reshape(model, shapes);
}

/* Both models multiply twice by matrices of ones. */
static void check_result(const float *y, int64_t rows, float element) {
    for (int64_t i = 0; i < rows * WIDTH; i++) assert(y[i] == element * WIDTH * WIDTH);
}

static void run(wide *model, int64_t rows, float element) {
    float x[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++) x[i] = element;
    const void *inputs[] = {x};
    const int64_t *shape;
    int rank;
    assert(reshape(model, rows, WIDTH) == WIDE_OK && wide_invoke(model, inputs) == WIDE_OK);
    const float *y = wide_output(model, WIDE_OUTPUT_Y, &rank, &shape);
    assert(rank == 2 && shape[0] == rows && shape[1] == WIDTH && !*wide_error(model));
    check_result(y, rows, element);
}

static void misuse(void) {
    assert(!wide_create(0) && strstr(wide_error(NULL), "threads must be from 1"));
    assert(wide_reshape(NULL, NULL) == WIDE_BAD_CALL && wide_invoke(NULL, NULL) == WIDE_BAD_CALL);
    assert(!wide_output(NULL, 0, NULL, NULL));
    wide_destroy(NULL);
    wide *model = wide_create(1);
    const void *nothing[] = {NULL};
    assert(wide_invoke(model, nothing) == WIDE_BAD_CALL && strstr(wide_error(model), "reshape"));
    assert(wide_reshape(model, NULL) == WIDE_BAD_CALL && strstr(wide_error(model), "'x' is NULL"));
    assert(reshape(model, 2, 63) == WIDE_BAD_SHAPE && strstr(wide_error(model), "'x' to be 64"));
    assert(reshape(model, -2, WIDTH) == WIDE_BAD_SHAPE && strstr(wide_error(model), "[-2, 64]"));
    assert(reshape(model, INT64_MAX, WIDTH) == WIDE_NO_MEMORY);
    assert(reshape(model, INT64_MIN, WIDTH) == WIDE_BAD_SHAPE);
    assert(reshape(model, 1LL << 40, WIDTH) == WIDE_NO_MEMORY);
    run(model, 3, 1);
    assert(!wide_output(model, 1, NULL, NULL) && !wide_output(model, -1, NULL, NULL));
    const void *own[] = {wide_output(model, 0, NULL, NULL)};
    assert(wide_invoke(model, own) == WIDE_BAD_CALL && strstr(wide_error(model), "pass a copy"));
    assert(!wide_output(model, 0, NULL, NULL));
    assert(wide_invoke(model, nothing) == WIDE_BAD_CALL && wide_invoke(model, NULL) == WIDE_BAD_CALL);
    assert(reshape(model, 0, WIDTH) == WIDE_OK && wide_invoke(model, nothing) == WIDE_OK);
    /* Shapes that were refused do not leave the earlier ones in force. */
    assert(reshape(model, 2, 63) == WIDE_BAD_SHAPE && wide_invoke(model, nothing) == WIDE_BAD_CALL);
    wide_destroy(model);
}

static void run_short_of_memory_and_threads(void) {
    wide *model = wide_create(1);
    run(model, 2, 1);
    is_out_of_memory = 1;
    assert(!wide_create(1) && strstr(wide_error(NULL), "memory"));
    assert(reshape(model, ROWS, WIDTH) == WIDE_NO_MEMORY && strstr(wide_error(model), " bytes"));
    is_out_of_memory = 0;
    run(model, 2, 3);
    wide_destroy(model);
    is_out_of_threads = 1;
    model = wide_create(3);
    is_out_of_threads = 0;
    run(model, ROWS, 2);
    wide_destroy(model);
}

static void run_frozen(int threads) {
    static float x[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++) x[i] = 5;
    const void *inputs[] = {x};
    largest = 0;
    frozen *model = frozen_create(threads);
    long most = FROZEN_ARENA_BYTES + (threads - 1) * FROZEN_ARENA_BYTES_PER_THREAD;
    assert(largest >= FROZEN_ARENA_BYTES && largest <= most + 128);
    long before = allocations + started;
    assert(frozen_invoke(model, inputs) == FROZEN_OK && allocations + started == before);
    check_result(frozen_output(model, 0, NULL, NULL), ROWS, 5);
    assert(frozen_reshape(model, NULL) == FROZEN_OK);
    frozen_destroy(model);
}

static void *run_alone(void *number) {
    wide *model = wide_create(2);
    for (int turn = 0; turn < 6; turn++) run(model, ROWS - 17 * turn, (float)(intptr_t)number);
    wide_destroy(model);
    return NULL;
}

int main(void) {
    misuse();
    run_short_of_memory_and_threads();
    run_frozen(1);
    run_frozen(3);
    run_frozen(64);
    pthread_t threads[3];
    for (intptr_t i = 0; i < 3; i++) pthread_create(threads + i, NULL, run_alone, (void *)i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    assert(started == 2 + 2 + 3 + 3 && joined == started);
    return 0;
}
