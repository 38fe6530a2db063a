// Enlarges a grey picture with the network in examples/upscale, through the C interface.
//
//   cc enlarge.c $(pkg-config --cflags --libs lamina) -o enlarge
//   ./enlarge ../upscale/upscale.onnx
#include <lamina/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { kChannels = 3, kHeight = 120, kWidth = 160, kValues = kChannels * kHeight * kWidth };

static void check(lamina_status status) {
  if (status != LAMINA_OK) {
    fprintf(stderr, "error %d: %s\n", (int)status, lamina_error_message());
    exit(1);
  }
}

int main(int count, char** arguments) {
  if (count != 2) {
    fputs("usage: enlarge MODEL\n", stderr);
    return 2;
  }
  const lamina_options options = {.size = sizeof(options), .threads = 2};
  lamina_session* session = NULL;
  check(lamina_session_open(arguments[1], &options, &session));

  static float pixels[kValues];
  for (int index = 0; index < kValues; ++index) {
    pixels[index] = 0.5F;
  }
  const int64_t shape[] = {1, kChannels, kHeight, kWidth};
  lamina_tensor feed = {.size = sizeof(feed)};
  check(lamina_session_input(session, 0, &feed));  // For its name and its type.
  feed.shape = shape;
  feed.data = pixels;

  lamina_results* results = NULL;
  check(lamina_session_run(session, &feed, 1, 10.0, &results));
  lamina_tensor picture = {.size = sizeof(picture)};
  check(lamina_results_get(results, 0, &picture));
  const int64_t height = picture.shape[2];
  const int64_t width = picture.shape[3];
  const float centre = ((const float*)picture.data)[height / 2 * width + width / 2];
  printf("Lamina %s: %dx%d, brightness %.1f\n", lamina_version(), (int)width, (int)height, centre);

  lamina_results_free(results);
  lamina_session_free(session);
  return 0;
}
