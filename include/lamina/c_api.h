/* Lamina from C99, and from any language that can call it.
 *
 * Each struct begins with its size. Set that to its `sizeof`, and zero the rest: zero always means
 * the default. Structs only ever grow at the end, so a program runs with any later library.
 * Text is UTF-8 and ends in a null. Nothing that is passed in has to outlive the call, except an
 * option's `user`. Sessions may be shared by any number of threads; a stream serves one at a time.
 */
#pragma once

/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#include "lamina/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/** `lamina/error.h` says what each means. Handles stay usable after any of them. */
typedef enum lamina_status {
  LAMINA_OK = 0,
  LAMINA_ERROR = 1,
  LAMINA_INVALID_MODEL = 2,
  LAMINA_UNSUPPORTED = 3,
  LAMINA_INVALID_INPUT = 4,
  LAMINA_DEVICE_ERROR = 5,
  LAMINA_CANCELLED = 6
} lamina_status;

/** The values of ONNX's `TensorProto.DataType`. */
enum {
  LAMINA_UNDEFINED = 0,
  LAMINA_FLOAT32 = 1,
  LAMINA_UINT8 = 2,
  LAMINA_INT8 = 3,
  LAMINA_UINT16 = 4,
  LAMINA_INT16 = 5,
  LAMINA_INT32 = 6,
  LAMINA_INT64 = 7,
  LAMINA_BOOL = 9,
  LAMINA_FLOAT16 = 10,
  LAMINA_FLOAT64 = 11,
  LAMINA_UINT32 = 12,
  LAMINA_UINT64 = 13,
  LAMINA_BFLOAT16 = 16
};

typedef struct lamina_session lamina_session;
typedef struct lamina_stream lamina_stream;
typedef struct lamina_results lamina_results;

/** A dense row-major array in host memory, or without `data` the description of one. */
typedef struct lamina_tensor {
  size_t size;
  const char* name;
  int32_t dtype;
  /** In a description, -1 stands for a number of axes, or a size, that the file leaves open. */
  int32_t rank;
  const int64_t* shape;
  const void* data;
} lamina_tensor;

/** What a stream puts into an input: an output of the frame before, or else its own last samples,
 * before the new ones. */
typedef struct lamina_carry {
  size_t size;
  const char* input;
  const char* output;
  int64_t samples;
} lamina_carry;

/** As `lamina::Options` and `lamina::Limits` have them. */
typedef struct lamina_options {
  size_t size;
  const char* backend;
  const char* precision;
  int32_t device;
  int32_t threads;
  int32_t no_fuse;
  int32_t no_fallback;
  const char* const* outputs;
  size_t output_count;
  const lamina_tensor* constants;
  size_t constant_count;
  const lamina_carry* carried;
  size_t carried_count;
  /** For "int16": the content of a scales.json. */
  const char* scales;
  int64_t tensor_bytes;
  int64_t memory_bytes;
  int64_t nodes;
  int64_t loop_trips;
  /** Receives warnings, which otherwise go to standard error. */
  void (*warn)(void* user, const char* message);
  /** Asked about every 50 ms of a long call, on its thread. Anything but 0 cancels the call. */
  int (*interrupt)(void* user);
  void* user;
} lamina_options;

/** Such as "0.1.0". */
LAMINA_API const char* lamina_version(void);

/** The cause of this thread's last failure. It lasts until the next. */
LAMINA_API const char* lamina_error_message(void);

/** `options` may be null. After a failure, a handle that a function was to give is null. */
LAMINA_API lamina_status lamina_session_open(const char* path, const lamina_options* options,
                                             lamina_session** session);
LAMINA_API lamina_status lamina_session_from_bytes(const void* bytes, size_t count,
                                                   const lamina_options* options,
                                                   lamina_session** session);

/** The functions that free take null too. Streams and results outlive their session. */
LAMINA_API void lamina_session_free(lamina_session* session);

LAMINA_API size_t lamina_session_input_count(const lamina_session* session);
LAMINA_API size_t lamina_session_output_count(const lamina_session* session);

/** Fills in a description, whose `size` must be set. It points into the session. */
LAMINA_API lamina_status lamina_session_input(const lamina_session* session, size_t index,
                                              lamina_tensor* input);
LAMINA_API lamina_status lamina_session_output(const lamina_session* session, size_t index,
                                               lamina_tensor* output);

/** A timeout of 0 is none. */
LAMINA_API lamina_status lamina_session_run(const lamina_session* session,
                                            const lamina_tensor* feeds, size_t count,
                                            double timeout_seconds, lamina_results** results);

/** Its state starts as given, else as zeros, and is neither fed nor among its results. */
LAMINA_API lamina_status lamina_stream_open(const lamina_session* session,
                                            const lamina_tensor* initial, size_t count,
                                            lamina_stream** stream);
LAMINA_API lamina_status lamina_stream_run(lamina_stream* stream, const lamina_tensor* feeds,
                                           size_t count, lamina_results** results);
LAMINA_API lamina_status lamina_stream_reset(lamina_stream* stream);
LAMINA_API void lamina_stream_free(lamina_stream* stream);

/** They are in the model's order. */
LAMINA_API size_t lamina_results_count(const lamina_results* results);

/** Fills in a tensor, whose `size` must be set. It points into the results. An empty optional has
 * no type, and a sequence is unsupported. */
LAMINA_API lamina_status lamina_results_get(const lamina_results* results, size_t index,
                                            lamina_tensor* tensor);
LAMINA_API void lamina_results_free(lamina_results* results);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-use-using, readability-identifier-naming) */
