# frozen_string_literal: true

require "etc"
require_relative "../system/support/agent"

# The agent on a whole host, which only a guest can be. scripts/test-kernels runs this inside each.
class AgentKernelTest < AgentSystemTest
  def setup = assert(Etc.uname[:release].start_with?("#{ENV.fetch("RBPF_GUEST_KERNEL")}."), "not in the guest")

  def test_a_whole_host_and_one_cgroup
    start_ruby(service: "early", within: nil)
    start_agent(dir: "all", scope: nil, window: "1s")
    start_agent(dir: "part", window: "1s")
    FileUtils.cp(SYSTEM_RUBY, scratch("server"))
    start_ruby(service: "contained", within: cgroup.child("below"), ruby: ["unshare", "--pid", "--fork", *RUBY])
    start_ruby(service: "renamed", ruby: [scratch("server"), *RUBY.drop(1)])

    services = ->(dir) { stored_samples(dir).select { _1.include?("Object#steady") }.map { _1.labels["service_name"] }.uniq.sort }
    eventually("every Ruby", seconds: 120) { sleep(1) && services.call("all").size == 3 && services.call("part").size >= 2 }
    assert_equal [%w[contained early renamed], %w[contained renamed]], %w[all part].map(&services)
  end
end
