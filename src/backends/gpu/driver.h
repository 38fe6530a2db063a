// All that the GPU backend asks of an API. Every failure is a `DeviceError` that names its cause.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/remote.h"

namespace lamina::gpu {

using std::int32_t;
using std::int64_t;

enum class Dialect : std::uint8_t { glsl_es, glsl_vulkan, opencl, cuda };

/// The defaults are the least that OpenGL ES 3.1 and Vulkan 1.0 promise.
struct Limits {
  /// In a buffer that a kernel reads or writes.
  int64_t buffer_bytes = 128 << 20;
  /// For one kernel.
  int buffers = 4;
  int shared_bytes = 16 << 10;
  /// In a group.
  int threads = 128;
  /// Along each axis of a grid.
  int groups = 65535;
};

struct DeviceInfo {
  std::string name;
  /// Differs wherever a compiled kernel may: with the API, the device and the driver's version.
  std::string identity;
  bool is_software = false;
  Dialect dialect = Dialect::glsl_es;
  Limits limits;
  /// For CUDA: the compute capability, such as 80, and the number of multiprocessors.
  int architecture = 0;
  int processors = 0;
};

/// A buffer on the device. Any thread may drop it at any time, also while commands that use it are
/// recorded or running. It keeps its device open.
class Memory {
 public:
  virtual ~Memory() = default;
};

/// A whole kernel in the device's dialect, with groups of `threads` along one axis.
///
///   dialect      entry  buffer i          parameters
///   glsl_es      main   binding i         uniform ivec4 parameters[], at location 0
///   glsl_vulkan  main   set 0, binding i  a uniform block in set 0, at binding `buffers`
///   opencl       run    argument i        a struct of ints by value, the last argument
///   cuda         run    argument i        the same
struct KernelText {
  static constexpr int kMostParameters = 224;

  /// For messages and debuggers.
  std::string name;
  std::string text;
  int buffers = 0;
  /// Words of 32 bits; a multiple of four.
  int parameters = 0;
  int threads = 0;
  /// The group's shared memory, which CUDA is given with each launch.
  int shared_bytes = 0;
};

/// A compiled kernel. All threads share it, and may drop it as they may a `Memory`.
class Program {
 public:
  virtual ~Program() = default;

  /// For `Device::load`. Empty if the driver gives none.
  virtual std::string binary() const = 0;
};

struct Grid {
  int x = 1;
  int y = 1;
};

/// Records commands for one thread at a time. Each command sees all that came before it here, and
/// all that any queue of the device submitted earlier. Once warm, it allocates nothing itself.
class Queue {
 public:
  virtual ~Queue() = default;

  /// To the start of the buffer. `from` may change as soon as this returns.
  virtual void upload(const void* from, Memory& to, int64_t bytes) = 0;

  /// From the start of the buffer. The bytes are there after `wait`.
  virtual void download(const Memory& from, void* to, int64_t bytes) = 0;

  /// Buffers are bound whole, and one may be given twice.
  virtual void dispatch(const Program& program, std::span<Memory* const> buffers,
                        std::span<const int32_t> parameters, Grid groups) = 0;

  /// The buffer gets the texels as they are, dense and from row 0 on. Throws `InvalidInput` unless
  /// the texture is as described.
  virtual void read_texture(const Texture& from, Memory& to);

  /// The buffer holds four bytes a pixel, which a texture of floats gets divided by 255.
  virtual void write_texture(const Memory& from, const Texture& to);

  /// Before the first command of a submission: has the device time it.
  virtual void start_timer() = 0;

  /// Hands what is recorded to the device. Recording may go on without a wait.
  virtual void submit() = 0;

  /// Until all that was submitted is done. Gives the milliseconds of a timed submission, if the
  /// device has a timer that works.
  virtual std::optional<double> wait() = 0;

  /// After an error: none of the downloads so far will touch host memory any more, and the queue is
  /// ready for a new start.
  virtual void abandon() noexcept = 0;
};

/// Any number of threads may use it at once.
class Device {
 public:
  /// Held around each use of the device and its queues. It nests. OpenGL ES makes its context
  /// current or, in a borrowed one, saves the caller's state; and it undoes that afterwards.
  class Turn {
   public:
    explicit Turn(Device& device) : device_(device) { device.enter(); }
    ~Turn() { device_.leave(); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Device& device_;
  };

  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;

  /// Once lost, it fails in all that it is asked, and must be opened anew.
  virtual bool is_lost() const = 0;

  /// Of unknown content. The size is a positive multiple of 32, and within the limits.
  virtual std::shared_ptr<Memory> allocate(int64_t bytes) = 0;

  virtual std::shared_ptr<Program> compile(const KernelText& kernel) = 0;

  /// From an intact `Program::binary` of this kernel and identity. Null if the driver refuses it.
  virtual std::shared_ptr<Program> load(const KernelText& kernel, std::string_view binary) = 0;

  /// It may be dropped as a `Memory` may.
  virtual std::unique_ptr<Queue> make_queue() = 0;

  /// A texture of the device's own, of unknown content, which lives as long as the pointer.
  virtual std::shared_ptr<const Texture> make_texture(int64_t width, int64_t height);

 protected:
  virtual void enter() {}
  virtual void leave() noexcept {}
};

inline void Queue::read_texture(const Texture& /*from*/, Memory& /*to*/) {
  throw InvalidInput("only the gles backend takes a texture");
}

inline void Queue::write_texture(const Memory& /*from*/, const Texture& /*to*/) {
  throw InvalidInput("only the gles backend gives a texture");
}

inline std::shared_ptr<const Texture> Device::make_texture(int64_t /*width*/, int64_t /*height*/) {
  throw InvalidInput("only the gles backend has textures");
}

}  // namespace lamina::gpu
