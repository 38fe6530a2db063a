// What the runtime asks of a backend that works in a memory of its own.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "runtime/plan.h"

namespace lamina {

class PlanBuilder;

/// The device's half of a `Context`. Its steps only record commands, which `end` submits.
class DeviceContext {
 public:
  virtual ~DeviceContext() = default;

  /// Followed by `end`, or after any error by `abandon`.
  virtual void begin(const Plan& plan) = 0;

  /// Before a step on the host: waits for the downloads so far, if there are any.
  virtual void catch_up() = 0;

  /// Waits only if something must come back to the host.
  virtual void end() = 0;
  virtual void abandon() noexcept = 0;

  /// Runs a step to its end. Gives the milliseconds by the device's timer, if it has one.
  virtual std::optional<double> run_alone(const Step& step, const Frame& frame) = 0;

  /// A dense copy, in the value's own type.
  virtual Tensor read(const Binding& binding) = 0;
};

class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual std::string device_name() const = 0;

  /// The type in which it keeps float32 values between steps.
  virtual DType real_type() const = 0;

  virtual std::unique_ptr<DeviceContext> make_context() const = 0;

  /// Adds the step that brings a value from the device to a dense buffer on the host.
  virtual void add_download(ValueId id, Address to, PlanBuilder& builder) const = 0;

  /// Whether its plans can take this tensor where it is.
  virtual bool holds(const Tensor& tensor) const = 0;

  /// The same tensor for many runs: on the device, if that can hold it, and still on the host.
  virtual Tensor mirror(const Tensor& tensor) const = 0;

  /// A copy on the device of a tensor whose place is a texture.
  virtual Tensor read_texture(const Tensor& texture) const = 0;

  /// From pixels on the host or the device.
  virtual void write_texture(const Tensor& pixels, const Tensor& texture) const = 0;

  /// For benchmarks: a texture of the device's own.
  virtual Tensor make_texture(const Shape& shape) const = 0;

  /// Until the device has done all that it was given.
  virtual void wait() const = 0;
};

}  // namespace lamina
