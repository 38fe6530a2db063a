#include "backends/gpu/program_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>

#include "backends/gpu/cache_file.h"
#include "backends/gpu/drivers/driver_device.h"
#include "base/os.h"

namespace lamina::gpu {
namespace {

/// A model takes a few dozen. Those that a plan still holds stay alive beyond this.
constexpr std::size_t kMostCachedPrograms = 1024;
/// Pairs of device and folder whose cache outlives its sessions.
constexpr std::size_t kMostLastingCaches = 8;

class FolderCache final : public ProgramCache {
 public:
  FolderCache(std::shared_ptr<Device> device, std::filesystem::path folder)
      : device_(std::move(device)), folder_(std::move(folder)) {}

  bool serves(const Device& device, const std::filesystem::path& folder) const {
    return device_.get() == &device && folder_ == folder;
  }

  bool is_lost() const { return device_->is_lost(); }

  std::shared_ptr<Program> find(const std::string& key, FunctionRef<KernelText()> write) override {
    // Always before an entry's mutex, or a caller with a turn and one without could deadlock.
    const Device::Turn turn(*device_);
    const std::shared_ptr<Entry> entry = entry_for(key);
    const std::lock_guard lock(entry->mutex);
    if (entry->program == nullptr) {
      entry->program = build(write());
    }
    return entry->program;
  }

  std::optional<std::string> recall(const std::string& layer) override {
    {
      const std::lock_guard lock(mutex_);
      if (const auto found = tiles_.find(layer); found != tiles_.end()) {
        return found->second;
      }
    }
    // A miss is not kept, since another process may yet tune the layer.
    std::optional<std::string> tile = folder_.empty() ? std::nullopt : file("tile", layer).read();
    if (tile) {
      const std::lock_guard lock(mutex_);
      tiles_.emplace(layer, *tile);
    }
    return tile;
  }

  void remember(const std::string& layer, const std::string& tile) override {
    {
      const std::lock_guard lock(mutex_);
      tiles_[layer] = tile;
    }
    if (!folder_.empty()) {
      file("tile", layer).write(tile);
    }
  }

  int64_t compilations() const override { return compilations_; }

 private:
  struct Entry {
    /// Held while it is built, so that only those who want this kernel wait.
    std::mutex mutex;
    std::shared_ptr<Program> program;
    /// Guarded by the cache's mutex.
    int64_t last_use = 0;
  };

  std::shared_ptr<Entry> entry_for(const std::string& key) {
    // Destroyed after the lock is released, since that calls the driver.
    std::shared_ptr<Entry> evicted;
    const std::lock_guard lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      if (entries_.size() >= kMostCachedPrograms) {
        const auto oldest = std::ranges::min_element(
            entries_, {}, [](const auto& each) { return each.second->last_use; });
        evicted = std::move(oldest->second);
        entries_.erase(oldest);
      }
      found = entries_.emplace(key, std::make_shared<Entry>()).first;
    }
    found->second->last_use = ++uses_;
    return found->second;
  }

  CacheFile file(std::string_view kind, std::string_view key) const {
    return {folder_, kind, fmt::format("{}\n{}", device_->info().identity, key)};
  }

  std::shared_ptr<Program> compile(const KernelText& kernel) {
    std::shared_ptr<Program> program = device_->compile(kernel);
    ++compilations_;
    return program;
  }

  std::shared_ptr<Program> build(const KernelText& kernel) {
    if (folder_.empty()) {
      return compile(kernel);
    }
    const CacheFile stored =
        file("program", fmt::format("{} {} {}\n{}", kernel.buffers, kernel.parameters,
                                    kernel.threads, kernel.text));
    if (const auto binary = stored.read()) {
      if (auto program = device_->load(kernel, *binary)) {
        return program;
      }
    }
    std::shared_ptr<Program> program = compile(kernel);
    if (const std::string binary = program->binary(); !binary.empty()) {
      stored.write(binary);
    }
    return program;
  }

  const std::shared_ptr<Device> device_;
  const std::filesystem::path folder_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
  std::unordered_map<std::string, std::string> tiles_;
  int64_t uses_ = 0;
  std::atomic<int64_t> compilations_ = 0;
};

struct KnownCaches {
  std::mutex mutex;
  std::vector<std::weak_ptr<FolderCache>> all;
  /// The one used last comes last.
  std::vector<std::shared_ptr<FolderCache>> lasting;
};

/// Never destroyed. A child starts afresh, since the mutex may have been held at the fork.
KnownCaches& known_caches() {
  static KnownCaches* known = [] {
    os::after_fork([] { known = std::make_unique<KnownCaches>().release(); });
    return std::make_unique<KnownCaches>().release();
  }();
  return *known;
}

}  // namespace

std::shared_ptr<ProgramCache> ProgramCache::of(const std::shared_ptr<Device>& device,
                                               const std::filesystem::path& folder) {
  // The working directory may change while the cache lives.
  std::error_code ignored;
  const std::filesystem::path place = std::filesystem::absolute(folder, ignored);
  KnownCaches& known = known_caches();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.all, [](const auto& each) { return each.expired(); });
  std::shared_ptr<FolderCache> cache;
  for (const auto& each : known.all) {
    if (auto other = each.lock(); other != nullptr && other->serves(*device, place)) {
      cache = std::move(other);
    }
  }
  if (cache == nullptr) {
    cache = std::make_shared<FolderCache>(device, place);
    known.all.push_back(cache);
  }
  std::erase_if(known.lasting, [&](const auto& each) { return each == cache || each->is_lost(); });
  const auto* driven = dynamic_cast<const DriverDevice*>(device.get());
  if (driven != nullptr && !driven->is_borrowed()) {
    if (known.lasting.size() == kMostLastingCaches) {
      known.lasting.erase(known.lasting.begin());
    }
    known.lasting.push_back(cache);
  }
  return cache;
}

}  // namespace lamina::gpu
