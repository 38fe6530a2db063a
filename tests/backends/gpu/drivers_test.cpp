#include <array>
#include <thread>

#include "backends/gpu/driver_fixture.h"

namespace lamina::test {
namespace {

using gpu::Device;

class Drivers : public EachDriver {
 protected:
  const std::shared_ptr<Device> device = open();
};

LAMINA_FOR_EACH_DRIVER(Drivers);

TEST_P(Drivers, DescribeTheirDevices) {
  EXPECT_THAT(gpu::driver_names(), testing::Contains(GetParam()));
  const auto devices = gpu::list_devices(GetParam());
  EXPECT_TRUE(std::ranges::is_sorted(devices, {}, &gpu::DeviceInfo::is_software));
  EXPECT_EQ(devices[0].identity, device->info().identity);
  EXPECT_THAT(device->info().identity, testing::HasSubstr(device->info().name));
  const gpu::Limits least;
  const gpu::Limits& limits = device->info().limits;
  EXPECT_GE(limits.buffer_bytes, least.buffer_bytes);
  EXPECT_LT(limits.buffer_bytes, int64_t{1} << 31);
  EXPECT_GE(limits.buffers, least.buffers);
  EXPECT_GE(limits.shared_bytes, least.shared_bytes);
  EXPECT_GE(limits.threads, least.threads);
  EXPECT_GE(limits.groups, least.groups);
  EXPECT_EQ(open(), device);
  for (const int index : {-1, int(devices.size())}) {
    EXPECT_THAT([&] { gpu::open_device(GetParam(), index); },
                fails_with("there is no " + GetParam()));
  }
}

TEST_P(Drivers, RunCommandsInOrder) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  Words words = ramp(64);
  const auto first = adder.upload(words);
  const auto second = device->allocate(64 * 4);
  words.assign(64, -1);
  Words early(64);
  adder.queue->download(*first, early.data(), 64 * 4);
  // More than one pool of descriptors, and more than one chunk of parameters.
  for (int round = 0; round < 600; ++round) {
    adder.add(*first, *second, 64, 1);
    adder.add(*second, *first, 64, 2);
  }
  adder.add(*first, *first, 64, 7);
  adder.queue->upload(words.data(), *first, 4);
  Words want = ramp(64, 1807);
  want[0] = -1;
  EXPECT_EQ(adder.fetch(*first, 64), want);
  EXPECT_EQ(early, ramp(64));
}

TEST_P(Drivers, CopyAnyNumberOfBytes) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  const Words words = ramp(300'000, 0x01010101);
  const auto memory = adder.upload(words);
  std::string few(8, '-');
  adder.queue->upload("abcde", *memory, 5);
  adder.queue->upload(nullptr, *memory, 0);
  adder.queue->download(*memory, few.data(), 3);
  adder.queue->download(*memory, nullptr, 0);
  const Words got = adder.fetch(*memory, words.size());
  EXPECT_EQ(few, "abc-----");
  EXPECT_EQ(got[1], 0x01010100 + 'e');
  EXPECT_TRUE(std::equal(got.begin() + 2, got.end(), words.begin() + 2));
}

TEST_P(Drivers, PassTheMostParametersOrNone) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  constexpr int kCount = gpu::KernelText::kMostParameters;
  const auto memory = device->allocate(kCount * 4);
  const std::array buffers = {memory.get(), memory.get()};
  const auto copy = device->compile(probe_kernel(*device, "to[index] = parameter(index)", kCount));
  const auto twice = device->compile(probe_kernel(*device, "to[index] *= 2"));
  adder.queue->dispatch(*copy, buffers, ramp(kCount, 3), {1, kCount / kProbeThreads});
  EXPECT_EQ(adder.fetch(*memory, kCount), ramp(kCount, 3));
  adder.queue->dispatch(*twice, buffers, ramp(4), {1, 1});
  EXPECT_THAT(adder.fetch(*memory, 2), testing::ElementsAre(6, 8));
}

TEST_P(Drivers, KeepManySubmissionsInFlight) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  const Adder other(device);
  const auto memory = adder.upload(ramp(8));
  std::vector<Words> seen(20, Words(8));
  for (int round = 0; round < 20; ++round) {
    const Adder& each = round % 3 == 2 ? other : adder;
    each.add(*memory, *memory, 8, 1);
    each.queue->download(*memory, seen[round].data(), 32);
    each.queue->submit();
  }
  adder.queue->wait();
  other.queue->wait();
  for (int round = 0; round < 20; ++round) {
    EXPECT_EQ(seen[round], ramp(8, round + 1));
  }
}

TEST_P(Drivers, LetAnythingBeDroppedInFlight) {
  const Device::Turn turn(*device);
  const Adder reader(device);
  const auto result = device->allocate(4096 * 4);
  {
    Adder adder(device, device->compile(adding_kernel(*device)));
    auto memory = adder.upload(ramp(4096));
    for (int round = 0; round < 10; ++round) {
      auto next = device->allocate(4096 * 4);
      adder.add(*memory, *next, 4096, 1);
      std::thread([dropped = std::exchange(memory, next)]() mutable { dropped.reset(); }).join();
      // It would get the dropped buffer's place, if that were free.
      reader.upload(Words(4096, -1));
      reader.queue->submit();
      if (round % 3 == 0) {
        adder.queue->submit();
      }
    }
    adder.add(*memory, *result, 4096, 1);
    adder.program.reset();
    adder.queue->submit();
  }
  EXPECT_EQ(reader.fetch(*result, 4096), ramp(4096, 11));
}

TEST_P(Drivers, HoldThousandsOfSmallBuffers) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  std::vector<std::shared_ptr<gpu::Memory>> buffers(4200);
  const auto size_of = [](int index) { return std::size_t(8 + index % 5 * 24); };
  // The second pass fills the gaps that it makes.
  for (const int stride : {1, 7}) {
    for (int index = 0; index < buffers.size(); index += stride) {
      buffers[index] = adder.upload(ramp(size_of(index), index));
    }
    adder.queue->submit();
    adder.queue->wait();
  }
  for (int index = 0; index < buffers.size(); index += 97) {
    EXPECT_EQ(adder.fetch(*buffers[index], size_of(index)), ramp(size_of(index), index));
  }
}

TEST_P(Drivers, ServeManyThreads) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      const Adder adder = [&] {
        const Device::Turn turn(*device);
        return Adder(device);
      }();
      for (int round = 0; round < 25; ++round) {
        std::shared_ptr<gpu::Memory> dropped_outside_the_turn;
        const Device::Turn turn(*device);
        const auto memory = dropped_outside_the_turn = adder.upload(ramp(64, round));
        adder.add(*memory, *memory, 64, thread * 100);
        EXPECT_EQ(adder.fetch(*memory, 64), ramp(64, round + thread * 100));
      }
    });
  }
}

TEST_P(Drivers, LeaveHostMemoryAloneOnceAbandoned) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  const auto memory = adder.upload(ramp(64));
  Words words(64);
  adder.queue->download(*memory, words.data(), 64 * 4);
  adder.queue->submit();
  adder.queue->start_timer();
  adder.queue->download(*memory, words.data(), 64 * 4);
  adder.queue->abandon();
  words.assign(64, -1);
  EXPECT_TRUE(adder.works());
  EXPECT_EQ(words, Words(64, -1));
}

TEST_P(Drivers, TimeOnlyWhenAsked) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  const auto memory = adder.upload(ramp(8192));
  adder.queue->submit();
  EXPECT_EQ(adder.queue->wait(), std::nullopt);
  for (int round = 0; round < 2; ++round) {
    adder.queue->start_timer();
    adder.add(*memory, *memory, 8192, 1);
    adder.queue->submit();
    const std::optional<double> milliseconds = adder.queue->wait();
    // llvmpipe's timer does not count kernels.
    ASSERT_TRUE(milliseconds || GetParam() == "gles");
    EXPECT_THAT(milliseconds.value_or(1), testing::AllOf(testing::Gt(0), testing::Lt(60'000)));
  }
  EXPECT_EQ(adder.queue->wait(), std::nullopt);
}

TEST_P(Drivers, GiveTheCompilersLog) {
  const Device::Turn turn(*device);
  const auto compile = [&] { device->compile(probe_kernel(*device, "to[0] = no_such_name")); };
  EXPECT_THAT(compile, testing::ThrowsMessage<DeviceError>(testing::ContainsRegex(
                           "cannot compile the kernel probe.*no_such_name")));
  EXPECT_TRUE(Adder(device).works());
}

TEST_P(Drivers, RefuseWhatIsPastTheirLimits) {
  const Device::Turn turn(*device);
  const Adder adder(device);
  const gpu::Limits& limits = device->info().limits;
  const auto memory = device->allocate(32);
  EXPECT_THAT([&] { device->allocate(limits.buffer_bytes + 32); }, fails_with("past the limit"));
  EXPECT_THAT([&] { adder.queue->upload(ramp(9).data(), *memory, 36); }, fails_with("36 bytes"));
  gpu::KernelText wide = adding_kernel(*device);
  wide.threads = limits.threads + 1;
  EXPECT_THAT([&] { device->compile(wide); }, fails_with("threads"));
  const auto foreign = gpu::open_device(GetParam() == "gles" ? "vulkan" : "gles", 0)->allocate(32);
  EXPECT_THAT([&] { adder.add(*foreign, *memory, 8, 0); }, fails_with("another device"));
  EXPECT_TRUE(adder.works());
}

TEST_P(Drivers, LoadOnlyTheirOwnBinaries) {
  const Device::Turn turn(*device);
  const gpu::KernelText kernel = adding_kernel(*device);
  EXPECT_EQ(device->load(kernel, ""), nullptr);
  EXPECT_EQ(device->load(kernel, std::string(100, 'x')), nullptr);
  const auto loaded = device->load(kernel, Adder(device).program->binary());
  ASSERT_NE(loaded, nullptr);
  EXPECT_TRUE(Adder(device, loaded).works());
}

}  // namespace
}  // namespace lamina::test
