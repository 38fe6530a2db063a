// The two kinds of EGL context that a device may work in: its own, and the caller's.
#pragma once

#include <memory>

#include "backends/gpu/drivers/gles/api.h"

namespace lamina::gpu::gles {

class Context {
 public:
  virtual ~Context() = default;

  virtual bool is_borrowed() const = 0;
  virtual bool is_current() const = 0;

  /// Whether this thread could enter it. Any thread may ask at any time.
  virtual bool is_within_reach() const = 0;

  /// Whether it is known to be destroyed or reset. Any thread may ask at any time.
  virtual bool is_gone() const = 0;

  /// Makes it ours, with no error pending, or throws a `DeviceError`. It does not nest.
  virtual void enter() = 0;

  /// Leaves the thread and the context as `enter` found them.
  virtual void leave() noexcept = 0;
};

/// With no window. The display has been initialised.
std::unique_ptr<Context> make_own_context(EGLDisplay display);

/// The one that is current, which must be of OpenGL ES 3.1 or later.
std::unique_ptr<Context> make_borrowed_context();

/// Throws a `DeviceError` unless the current context is of OpenGL ES 3.1 or later.
void check_version();

/// How many storage buffers a kernel may have in the current context.
int storage_bindings();

}  // namespace lamina::gpu::gles
