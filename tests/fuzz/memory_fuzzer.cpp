// A target's memory: the input is a list of words to overwrite in a sound Ruby, which is then walked, named and listed.
#include "../unit/ruby/fake_threads.h"
#include "../unit/ruby/host_sampler.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  rbpf::ruby::Shop shop;
  const rbpf::ruby::FakeThreads threads(shop);
  for (; size >= 10; data += 10, size -= 10) {
    uint16_t index = 0;
    uint64_t change = 0;
    std::memcpy(&index, data, sizeof index);
    std::memcpy(&change, data + 2, sizeof change);
    const uint64_t address = rbpf::ruby::Shop::base + index % (shop.used / 8) * 8;
    shop.put(address, shop.get(address) ^ change);
  }
  const auto sampler = std::make_unique<rbpf::ruby::HostSampler>(shop);
  sampler->take();
  sampler->names();
  rbpf::ruby::list_threads(shop.vm, shop);
  return 0;
}
