#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "../profile/builder.h"
#include "rbpf/agent/metrics.h"
#include "rbpf/agent/protocol.h"
#include "rbpf/agent/store.h"
#include "rbpf/base/error.h"
#include "rbpf/os/cgroup.h"
#include "rbpf/resolve/method_cache.h"
#include "rbpf/targets/identity.h"

namespace rbpf::agent {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

const std::string container_id(64, 'a');
const std::string pod_uid = "11111111-2222-3333-4444-555555555555";
constexpr int64_t hour_ns = 3'600'000'000'000;

class AgentFiles : public testing::Test {
 protected:
  AgentFiles() { EXPECT_NE(mkdtemp(directory.data()), nullptr); }
  ~AgentFiles() override { fs::remove_all(directory); }

  std::string write(const std::string& name, const std::string& text) const {
    const fs::path path = fs::path(directory) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
    return path;
  }

  std::string directory = fs::temp_directory_path() / "rbpf-agent-XXXXXX";
};

TEST(Cgroups, TellTheContainerThePodAndTheUnit) {
  const std::string slice = "pod11111111_2222_3333_4444_555555555555.slice";
  const std::string ecs_id = std::string(32, 'b') + "-123";
  const std::vector<std::array<std::string, 4>> cases = {
      {"0::/kubepods.slice/kubepods-burstable-" + slice + "/cri-containerd-" + container_id + ".scope", container_id,
       pod_uid, ""},
      {"3:cpu:/kubepods/besteffort/pod" + pod_uid + "/" + container_id + "\n0::/", container_id, pod_uid, ""},
      {"0::/../../kubepods/pod" + pod_uid + "/crio-" + container_id, container_id, pod_uid, ""},
      {"1:name=systemd:/system.slice/containerd.service/kubepods-" + slice + ":cri-containerd:" + container_id,
       container_id, pod_uid, ""},
      {"0::/system.slice/docker-" + container_id + ".scope/init", container_id, "", ""},
      {"0::/machine.slice/libpod-conmon-" + container_id + ".scope", "", "", ""},
      {"4:pids:/ecs/task/" + ecs_id, ecs_id, "", ""},
      {"2:cpu:/\n1:name=systemd:/system.slice/system-puma.slice/puma@shop.service\n0::/\n", "", "", "puma@shop"},
      {"0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-" + pod_uid + ".scope", "", "", ""},
      {"0::/user.slice/user-1000.slice/user@1000.service/app.slice/shop.service", "", "", "shop"},
      {"nonsense", "", "", ""},
  };
  for (const auto& [text, container, pod, unit] : cases) {
    const os::Placement placement = os::parse_cgroups(text);
    EXPECT_EQ(std::tie(placement.container_id, placement.pod_uid, placement.unit), std::tie(container, pod, unit))
        << text;
  }
}

TEST(Identity, TakesTheFirstNameThatThereIs) {
  targets::Traits traits;
  targets::Scope scope;
  const auto name = [&] { return targets::identify(traits, scope).labels.at("service_name"); };
  traits.directory = "/";
  EXPECT_EQ(name(), "ruby");
  for (const char* path : {"/shop", "/srv/shop", "/srv/shop/current", "/srv/shop/releases/2027 (deleted)"}) {
    traits.directory = path;
    EXPECT_EQ(name(), "shop") << path;
  }
  for (std::string* trait : {&traits.unit, &traits.container, &traits.otel_service_name}) {
    *trait = name() + "+";
    EXPECT_EQ(name(), *trait);
  }
  scope.rules = {targets::ServiceRule::parse("pod:.*=never"),
                 targets::ServiceRule::parse(R"(directory:^/(\w+)=in-\1)")};
  EXPECT_EQ(name(), "in-srv");
  scope.included = {targets::parse_expression("in")};
  EXPECT_FALSE(targets::identify(traits, scope).is_selected);
  scope.included.push_back(targets::parse_expression("in-.*"));
  EXPECT_TRUE(targets::identify(traits, scope).is_selected);
}

TEST_F(AgentFiles, NameAContainer) {
  targets::Traits traits{.container_id = container_id};
  write("lib/docker/containers/" + container_id + "/config.v2.json",
        R"({"Mounts":[{"Name":"data"}],"Name":"/shop_web_1"})");
  targets::name_container(traits, directory);
  EXPECT_EQ(traits.container, "shop_web_1");
  write("log/containers/other_sales_puma-" + container_id.substr(1) + "b.log", "");
  write("log/containers/web-1_sales_side-car-" + container_id.substr(0, 20) + ".log", "");
  targets::name_container(traits, directory);
  EXPECT_EQ(traits.pod + " " + traits.kubernetes_namespace + " " + traits.container, "web-1 sales side-car");
}

TEST_F(AgentFiles, StoreKeepsItsOrderWhenTheClockIsSetBack) {
  {
    Store store(directory, {});
    store.bookmark("server").set(1);
    for (const int64_t hours : {100, 99, 101}) store.add("cpu", hours * hour_ns, "window");
    EXPECT_THROW(Store(directory, {}), Error);
  }
  Store store(directory, {.max_age = 2h});
  ASSERT_EQ(store.windows().size(), 3);
  EXPECT_EQ(store.windows()[1].start_ns, 99 * hour_ns);
  EXPECT_EQ(store.bookmark("server").get(), 1);
  EXPECT_EQ(store.bookmark("new").get(), 3);
  EXPECT_EQ(store.prune(101 * hour_ns), 0);
  EXPECT_EQ(store.prune(103 * hour_ns), 2);
  EXPECT_EQ(store.prune(999 * hour_ns), 0);
  EXPECT_EQ(store.bytes(), 4096);
}

TEST_F(AgentFiles, StoreFollowsNoLinkAndOutlivesItsDirectory) {
  const std::string precious = write("precious", "text");
  Store store(directory + "/store", {});
  for (const char* name : {"/store/.rbpf-agent.tmp", "/store/.rbpf-sent-server"})
    fs::create_symlink(precious, directory + name);
  store.add("cpu", hour_ns, "a longer window");
  EXPECT_THROW(store.bookmark("server"), Error);
  EXPECT_EQ(fs::file_size(precious), 4);
  fs::remove_all(directory + "/store");
  EXPECT_EQ(fs::file_size(store.add("cpu", hour_ns, "window").path), 6);
}

TEST_F(AgentFiles, HoldOneSecret) {
  for (const char* text : {"abc", "abc\n",
                           "\xEF\xBB\xBF"
                           "abc\r\n\r\n",
                           " abc\t"})
    EXPECT_EQ(read_secret(write("token", text)), "abc");
  for (const std::string& text :
       {std::string("\n"), std::string("a\r\nX-Other: b"), std::string("a\0b\0", 4), std::string(20'000, 'a')}) {
    EXPECT_THROW(read_secret(write("token", text)), Error);
  }
}

TEST(Settings, ParseSizesAndAddresses) {
  EXPECT_EQ(parse_size("1GiB"), 1U << 30);
  EXPECT_EQ(parse_size("1.5 mb"), 1'500'000);
  EXPECT_EQ(parse_size("8192"), 8192);
  for (const char* text : {"", "1", "-5M", "1,5G", "1e9", "99999999T"})
    EXPECT_THROW(parse_size(text), UsageError) << text;
  EXPECT_EQ(ListenAddress::parse("80").host, "127.0.0.1");
  EXPECT_EQ(ListenAddress::parse("[::1]:80").host, "::1");
  for (const char* text : {":80", "65536", "::1:80", "host"})
    EXPECT_THROW(ListenAddress::parse(text), UsageError) << text;
  EXPECT_FALSE((Destination{Protocol::otlp, "http://127.0.0.1.example.com"}.is_loopback()));
}

TEST(LabelLimiter, CapsValuesUntilOldOnesLapse) {
  LabelLimiter limiter(2);
  const Clock::time_point start = Clock::now() + 1h;
  for (const char* value : {"a", "b", "a"}) EXPECT_EQ(limiter.admit("pod", value, start), value);
  EXPECT_EQ(limiter.admit("pod", "c", start), "(other)");
  EXPECT_EQ(limiter.admit("pod", "a", start + 50min), "a");
  EXPECT_EQ(limiter.admit("pod", "c", start + 70min), "c");
  EXPECT_EQ(limiter.admit("pod", "b", start + 70min), "(other)");
  EXPECT_EQ(limiter.take_overflows(), 2);
  EXPECT_EQ(limiter.admit("job", std::string(1023, 'x') + "é"), std::string(1023, 'x'));
}

TEST(Aggregation, CapsWhatTheApplicationNamesButNotStates) {
  profile::Profile window = test::mode_profile("wall");
  test::add(window, "a", 1, {{"state", "running"}, {"endpoint", "A#a"}, {"tenant-id", "1"}, {"thread", "t"}});
  test::add(window, "a", 2, {{"state", "gvl"}, {"endpoint", "A#b"}, {"tenant-id", "2"}});
  test::add(window, "a", 4, {{"state", "gvl"}, {"endpoint", "A#c"}, {"tenant-id", "3"}});
  LabelLimiter limiter(1);
  const profile::Profile part = Aggregation(window, {}, limiter).extract(std::array{0U, 1U, 2U}, {}, 10);
  std::map<std::string, int64_t> counts;
  profile::for_each_row(part.samples, [&](size_t index, const profile::Sample& sample) {
    const auto label = [&](const char* key) { return part.label(sample.labels, key) + " "; };
    counts[label("state") + label("endpoint") + label("tenant_id") + label("thread")] = part.values(index)[0];
  });
  EXPECT_EQ(counts, (test::Counts{{"running A#a 1  ", 1}, {"gvl (other) (other)  ", 6}}));
}

TEST(Protocol, SplitsAtTheLimitOnSamples) {
  const auto requests_for = [](int32_t samples) {
    profile::Profile window({.sample_types = {{"samples", "count"}}});
    const profile::FunctionId function = window.intern_function("f", "f.rb", 1, profile::ruby_mapping);
    for (int32_t line = 0; line < samples; ++line) {
      window.add({window.push({}, window.frames.intern({function, line}))}, std::array<int64_t, 1>{1});
    }
    LabelLimiter limiter(1);
    return encode_requests(Protocol::pyroscope, Aggregation(window, {}, limiter), "seed").size();
  };
  EXPECT_EQ(requests_for(0), 0);
  EXPECT_EQ(requests_for(16'000), 1);
  EXPECT_EQ(requests_for(16'001), 2);
}

TEST(Protocol, RetriesWhatEachServiceAllows) {
  const std::vector<std::tuple<long, Verdict::Kind, Verdict::Kind>> cases = {
      {0, Verdict::retry, Verdict::retry},       {200, Verdict::accepted, Verdict::accepted},
      {301, Verdict::refused, Verdict::refused}, {400, Verdict::refused, Verdict::refused},
      {408, Verdict::retry, Verdict::refused},   {429, Verdict::retry, Verdict::retry},
      {500, Verdict::retry, Verdict::refused},   {503, Verdict::retry, Verdict::retry},
  };
  for (const auto& [status, pyroscope, otlp] : cases) {
    EXPECT_EQ(judge(Protocol::pyroscope, {status, "<html>"}).kind, pyroscope) << status;
    EXPECT_EQ(judge(Protocol::otlp, {status, "<html>"}).kind, otlp) << status;
  }
  EXPECT_EQ(judge(Protocol::otlp, {400, "\x08\x03\x12\x02no"}).reason, "no");
  EXPECT_EQ(judge(Protocol::otlp, {200, "\x0a\x06\x12\x04hint"}).kind, Verdict::accepted);
}

TEST(Protocol, BacksOffWithJitter) {
  EXPECT_EQ(backoff(1, 0s, 0), 500ms);
  EXPECT_EQ(backoff(1, 0s, 1), 1s);
  EXPECT_EQ(backoff(4, 0s, 1), 8s);
  EXPECT_EQ(backoff(1000, 0s, 0.5), 45s);
  EXPECT_EQ(backoff(1, 2min, 1), 2min + 500ms);
}

TEST(Metrics, EscapeLabels) {
  Metrics metrics;
  metrics.add("rbpf_samples_total", {{"mode", "a\"\\\n"}}, 12345678);
  EXPECT_TRUE(metrics.text().ends_with("counter\nrbpf_samples_total{mode=\"a\\\"\\\\\\n\"} 12345678\n"))
      << metrics.text();
}

TEST(MethodCache, StoresEqualMethodsOnceAndKeepsWhatIsUsed) {
  resolve::MethodCache cache(4096);
  const Clock::time_point now = Clock::now();
  EXPECT_EQ(cache.add(1, {"Foo#bar"}, now), cache.add(2, {"Foo#bar"}, now));
  for (uint64_t witness = 3; witness < 500; ++witness) {
    cache.add(witness, {std::to_string(witness)});
    ASSERT_EQ(cache.find(1, now), nullptr);
    ASSERT_NE(cache.find(1, now + 1ns), nullptr);
  }
  EXPECT_EQ(cache.find(1)->name, "Foo#bar");
  EXPECT_EQ(cache.find(2), nullptr);
}

}  // namespace
}  // namespace rbpf::agent
