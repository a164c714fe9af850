# make MODEL=path/to/silero_vad.onnx && ./speech_detection talk.wav
#
# For another machine, add such as CC=aarch64-linux-gnu-gcc EXPORT="--target neon".
MODEL ?= silero_vad.onnx
BEVEL ?= bevel
CFLAGS ?= -O2 -Wall -Wextra

speech_detection: speech_detection.c vad.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ speech_detection.c vad.o -lm -pthread

vad.o: $(MODEL)
	$(BEVEL) export $(MODEL) . --name vad --shape input=1,576 --shape state=2,1,128 $(EXPORT)

.PHONY: clean
clean:
	rm -f speech_detection vad.h vad.o
