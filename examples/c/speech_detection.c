/* Prints where there is speech in a 16-bit WAV file, with Silero VAD and no Python.
 *
 * The model is the file silero_vad/data/silero_vad.onnx of the silero-vad package. The Makefile
 * exports it as vad.h and vad.o.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "vad.h"

enum { RATE = 16000, CHUNK = 512, CONTEXT = 64, STATE = 2 * 128 };
static const double SHORTEST_PAUSE = 0.3;

typedef struct {
    FILE *file;
    uint32_t rate, channels;
    uint64_t frames_left;
    /* The two frames on either side of the next sample, and how far it is past the first. */
    float before, after;
    double past;
} Wav;

static void fail(const char *subject, const char *cause) {
    fprintf(stderr, "%s: %s\n", subject, cause);
    exit(1);
}

static uint32_t little_endian(const unsigned char *bytes, int count) {
    uint32_t number = 0;
    while (count--) number = number << 8 | bytes[count];
    return number;
}

/* Leaves the file at its first frame. */
static Wav open_wav(const char *path) {
    Wav wav = {.file = fopen(path, "rb"), .past = 2};
    unsigned char head[12], format[16];
    if (!wav.file) fail(path, "it cannot be opened");
    if (!fread(head, 12, 1, wav.file) || memcmp(head, "RIFF", 4) || memcmp(head + 8, "WAVE", 4))
        fail(path, "it is not a WAV file");
    while (fread(head, 8, 1, wav.file)) {
        uint64_t size = little_endian(head + 4, 4), rest = size + size % 2;
        if (!memcmp(head, "data", 4) && wav.channels && wav.rate) {
            wav.frames_left = size / 2 / wav.channels;
            return wav;
        }
        if (!memcmp(head, "fmt ", 4) && size >= 16 && fread(format, 16, 1, wav.file)) {
            if (little_endian(format + 14, 2) != 16) fail(path, "it is not 16-bit");
            wav.channels = little_endian(format + 2, 2);
            wav.rate = little_endian(format + 4, 4);
            rest -= 16;
        }
        while (rest && getc(wav.file) != EOF) rest--;
    }
    fail(path, "it holds no sound");
    return wav;
}

/* Reads one mono sample at the model's rate. 0 at the end of the file. */
static int read_sample(Wav *wav, float *sample) {
    for (; wav->past >= 1; wav->past -= 1) {
        float sum = 0;
        for (uint32_t channel = 0; channel < wav->channels; channel++) {
            unsigned char bytes[2];
            if (!wav->frames_left || !fread(bytes, 2, 1, wav->file)) return 0;
            sum += (int16_t)little_endian(bytes, 2);
        }
        wav->frames_left--;
        wav->before = wav->after;
        wav->after = sum / wav->channels / 32768;
    }
    *sample = wav->before + (float)wav->past * (wav->after - wav->before);
    wav->past += (double)wav->rate / RATE;
    return 1;
}

/* The model sees the end of the chunk before this one too. 0 at the end of the file. */
static int read_chunk(Wav *wav, float window[CONTEXT + CHUNK]) {
    int count = 0;
    memcpy(window, window + CHUNK, CONTEXT * sizeof *window);
    memset(window + CONTEXT, 0, CHUNK * sizeof *window);
    while (count < CHUNK && read_sample(wav, window + CONTEXT + count)) count++;
    return count;
}

static void print_span(double start, double end) {
    if (end > start) printf("%.2f s to %.2f s\n", start, end);
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: %s FILE.wav\n", arguments[0]);
        return 2;
    }
    Wav wav = open_wav(arguments[1]);
    vad *model = vad_create(1);
    if (!model) fail("the model", vad_error(NULL));

    /* The shapes were frozen at export, so vad_reshape is not needed. */
    float window[CONTEXT + CHUNK] = {0}, state[STATE] = {0};
    const int64_t rate = RATE;
    const void *inputs[VAD_INPUTS] = {
        [VAD_INPUT_INPUT] = window, [VAD_INPUT_STATE] = state, [VAD_INPUT_SR] = &rate};
    double start = 0, end = 0;
    for (int64_t chunk = 0; read_chunk(&wav, window); chunk++) {
        if (vad_invoke(model, inputs) != VAD_OK) fail("the model", vad_error(model));
        memcpy(state, vad_output(model, VAD_OUTPUT_STATEN, NULL, NULL), sizeof state);
        const float *probability = vad_output(model, VAD_OUTPUT_OUTPUT, NULL, NULL);
        if (*probability <= 0.5f) continue;
        double now = (double)chunk * CHUNK / RATE;
        if (end == 0 || now - end >= SHORTEST_PAUSE) {
            print_span(start, end);
            start = now;
        }
        end = now + (double)CHUNK / RATE;
    }
    print_span(start, end);
    vad_destroy(model);
    fclose(wav.file);
    return 0;
}
