// Compiles each kernel once: for the process in memory, and for later ones on disk.
#pragma once

#include <filesystem>

#include "backends/gpu/driver.h"
#include "base/function_ref.h"

namespace lamina::gpu {

/// Any number of threads and processes may use one folder at once. A file that is damaged, or is
/// for another device, driver or version, is replaced. A folder that cannot be written costs time
/// and nothing else.
class ProgramCache {
 public:
  /// The one for this device and folder, which all sessions share. An empty folder means no disk.
  static std::shared_ptr<ProgramCache> of(const std::shared_ptr<Device>& device,
                                          const std::filesystem::path& folder);

  virtual ~ProgramCache() = default;

  /// `key` stands for the text within this process, and spares the call of `write`. The caller has
  /// a turn on the device.
  virtual std::shared_ptr<Program> find(const std::string& key,
                                        FunctionRef<KernelText()> write) = 0;

  /// The tile that was found fastest for a kind of layer, by its name.
  virtual std::optional<std::string> recall(const std::string& layer) = 0;
  virtual void remember(const std::string& layer, const std::string& tile) = 0;

  /// How many kernels the driver has compiled from text.
  virtual int64_t compilations() const = 0;
};

}  // namespace lamina::gpu
