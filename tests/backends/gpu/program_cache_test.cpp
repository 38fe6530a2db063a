#include "backends/gpu/program_cache.h"

#include <sys/stat.h>

#include <atomic>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>

#include "backends/gpu/driver_fixture.h"

namespace lamina::test {
namespace {

using gpu::ProgramCache;

/// Its binaries are the kernels' texts. No cache outlives its users, so each new one reads the
/// disk.
class PaperDevice final : public gpu::Device {
 public:
  explicit PaperDevice(const std::string& identity = "paper 1") { info_.identity = identity; }

  const gpu::DeviceInfo& info() const override { return info_; }
  bool is_lost() const override { return false; }
  std::shared_ptr<gpu::Memory> allocate(int64_t /*bytes*/) override { return nullptr; }
  std::unique_ptr<gpu::Queue> make_queue() override { return nullptr; }

  std::shared_ptr<gpu::Program> compile(const gpu::KernelText& kernel) override {
    return std::make_shared<Sheet>(*this, kernel.text);
  }

  std::shared_ptr<gpu::Program> load(const gpu::KernelText& kernel,
                                     std::string_view binary) override {
    EXPECT_EQ(binary, kernel.text);
    return refuses_binaries ? nullptr : compile(kernel);
  }

  bool refuses_binaries = false;
  std::atomic<int> binaries_taken = 0;

 private:
  struct Sheet final : gpu::Program {
    Sheet(PaperDevice& owner, std::string content) : device(owner), text(std::move(content)) {}

    std::string binary() const override {
      ++device.binaries_taken;
      return text;
    }

    PaperDevice& device;
    std::string text;
  };

  gpu::DeviceInfo info_;
};

class ProgramCaches : public testing::Test {
 protected:
  static std::shared_ptr<gpu::Program> find(ProgramCache& cache, const std::string& text) {
    return cache.find(text, [&] { return gpu::KernelText{"paper", text}; });
  }

  /// Whether a new process would have to compile it.
  bool compiles(const std::string& text) const {
    const auto cache = ProgramCache::of(device, folder.path);
    EXPECT_EQ(find(*cache, text)->binary(), text);
    return cache->compilations() == 1;
  }

  std::filesystem::path only_file() const {
    const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder.path),
                                                   {});
    EXPECT_EQ(files.size(), 1);
    return files.at(0);
  }

  static std::string content_of(const std::filesystem::path& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
  }

  std::shared_ptr<PaperDevice> device = std::make_shared<PaperDevice>();
  const ScratchFolder folder;
};

TEST_F(ProgramCaches, WithNoFolderTakeNoBinary) {
  const auto cache = ProgramCache::of(device, {});
  EXPECT_EQ(ProgramCache::of(device, {}), cache);
  EXPECT_NE(ProgramCache::of(device, folder.path), cache);
  EXPECT_EQ(find(*cache, "a"), find(*cache, "a"));
  EXPECT_EQ(cache->compilations(), 1);
  EXPECT_EQ(device->binaries_taken, 0);
  cache->remember("layer", "4x4");
  EXPECT_EQ(cache->recall("layer"), "4x4");
}

TEST_F(ProgramCaches, RebuildAFileWithAnyByteChangedOrCutOff) {
  EXPECT_TRUE(compiles("kernel"));
  const auto file = only_file();
  const std::string intact = content_of(file);
  for (std::size_t index = 0; index < intact.size(); ++index) {
    std::string changed = intact;
    changed[index] ^= 1;
    for (const std::string& damaged : {changed, intact.substr(0, index), intact + intact[index]}) {
      std::ofstream(file) << damaged;
      EXPECT_TRUE(compiles("kernel")) << damaged;
      EXPECT_FALSE(compiles("kernel"));
    }
  }
  EXPECT_EQ(content_of(only_file()), intact);
}

TEST_F(ProgramCaches, RebuildAFileOfAnotherKernelOrDevice) {
  std::vector<std::string> foreign;
  for (const auto& [identity, text] : {std::pair("paper 2", "kernel"), {"paper 1", "kernal"}}) {
    device = std::make_shared<PaperDevice>(identity);
    EXPECT_TRUE(compiles(text));
    foreign.push_back(content_of(only_file()));
    std::filesystem::remove(only_file());
  }
  EXPECT_TRUE(compiles("kernel"));
  for (const std::string& content : foreign) {
    std::ofstream(only_file()) << content;
    EXPECT_TRUE(compiles("kernel"));
  }
  device->refuses_binaries = true;
  EXPECT_TRUE(compiles("kernel"));
}

TEST_F(ProgramCaches, SurviveWhatIsNotAFileOrAFolder) {
  EXPECT_TRUE(compiles("kernel"));
  const auto file = only_file();
  std::filesystem::remove(file);
  mkfifo(file.c_str(), 0600);
  EXPECT_TRUE(compiles("kernel"));

  const auto under_a_file = ProgramCache::of(device, file / "cache");
  EXPECT_NE(find(*under_a_file, "kernel"), nullptr);
  under_a_file->remember("layer", "4x4");
  EXPECT_EQ(under_a_file->recall("layer"), "4x4");

  std::filesystem::remove(file);
  std::filesystem::create_directory(file);
  EXPECT_TRUE(compiles("kernel"));
  EXPECT_EQ(only_file(), file);
}

TEST_F(ProgramCaches, RememberTilesForEachDevice) {
  const auto recall = [&](const std::shared_ptr<gpu::Device>& on, const std::string& layer) {
    return ProgramCache::of(on, folder.path)->recall(layer);
  };
  ProgramCache::of(device, folder.path)->remember("conv 3x3/2", "4x4");
  ProgramCache::of(device, folder.path)->remember("conv 3x3/2", "8x4");
  EXPECT_EQ(recall(device, "conv 3x3/2"), "8x4");
  EXPECT_EQ(recall(device, "conv 1x1"), std::nullopt);
  EXPECT_EQ(recall(std::make_shared<PaperDevice>("paper 2"), "conv 3x3/2"), std::nullopt);
  std::filesystem::resize_file(only_file(), std::filesystem::file_size(only_file()) - 1);
  EXPECT_EQ(recall(device, "conv 3x3/2"), std::nullopt);
}

TEST_F(ProgramCaches, ShareAFolderWithoutTornFiles) {
  const std::vector<std::string> tiles = {std::string(20'000, 'a'), std::string(30'000, 'b')};
  const auto write_and_read = [&](const std::string& tile) {
    const auto own = std::make_shared<PaperDevice>();
    for (int round = 0; round < 50; ++round) {
      ProgramCache::of(own, folder.path)->remember("layer", tile);
      const auto got = ProgramCache::of(own, folder.path)->recall("layer");
      EXPECT_TRUE(got == tiles[0] || got == tiles[1]);
    }
  };
  const std::jthread other(write_and_read, tiles[0]);
  write_and_read(tiles[1]);
}

TEST_F(ProgramCaches, MakeOnlyThoseWaitWhoWantTheKernelInWork) {
  const auto cache = ProgramCache::of(device, {});
  const auto ready = find(*cache, "ready");
  std::promise<void> started;
  std::promise<void> released;
  auto slow = std::async(std::launch::async, [&] {
    return cache->find("slow", [&] {
      started.set_value();
      released.get_future().wait();
      return gpu::KernelText{"paper", "slow"};
    });
  });
  started.get_future().wait();
  auto same = std::async(std::launch::async, [&] { return find(*cache, "slow"); });
  EXPECT_EQ(find(*cache, "ready"), ready);
  EXPECT_NE(find(*cache, "new"), nullptr);
  released.set_value();
  EXPECT_EQ(slow.get(), same.get());
  EXPECT_EQ(cache->compilations(), 3);
}

TEST_F(ProgramCaches, TryAgainAfterAFailure) {
  const auto cache = ProgramCache::of(device, {});
  EXPECT_THROW(cache->find("a", []() -> gpu::KernelText { throw DeviceError("no"); }), DeviceError);
  EXPECT_NE(find(*cache, "a"), nullptr);
}

TEST_F(ProgramCaches, DropWhatWasUsedLongestAgo) {
  const auto cache = ProgramCache::of(device, {});
  const std::weak_ptr favourite = find(*cache, "favourite");
  const std::weak_ptr forgotten = find(*cache, "forgotten");
  for (int index = 0; index < 1100; ++index) {
    find(*cache, std::to_string(index));
    find(*cache, "favourite");
  }
  EXPECT_FALSE(favourite.expired());
  EXPECT_TRUE(forgotten.expired());
}

class DriverCaches : public EachDriver {};

LAMINA_FOR_EACH_DRIVER(DriverCaches);

TEST_P(DriverCaches, OutliveTheirUsersAndTravelWithTheirFolder) {
  const auto device = open();
  const gpu::Device::Turn turn(*device);
  const auto compilations_in = [&](const std::filesystem::path& folder) {
    const auto cache = ProgramCache::of(device, folder);
    EXPECT_TRUE(Adder(device, cache->find("add", [&] { return adding_kernel(*device); })).works());
    return cache->compilations();
  };
  const ScratchFolder scratch;
  EXPECT_EQ(compilations_in(scratch.path / "first"), 1);
  std::filesystem::rename(scratch.path / "first", scratch.path / "second");
  EXPECT_EQ(compilations_in(scratch.path / "second"), 0);
  EXPECT_EQ(compilations_in(scratch.path / "first"), 1);
  EXPECT_FALSE(std::filesystem::exists(scratch.path / "first"));
}

}  // namespace
}  // namespace lamina::test
