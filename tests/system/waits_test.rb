# frozen_string_literal: true

require_relative "support/recording"

# The wall and GVL modes, against what the threads measure themselves.
class WaitsTest < RecordingTest
  on Rubies::PLAIN, "threads add up to their lifetimes" do |ruby|
    profile, measured = play(ruby, "alternation", 1)
    assert_lifetimes profile, measured.slice("mixed")
    assert_alternation profile, measured
    early = profile.select { _1.labels["thread"] == "early" }
    assert_in_delta 1, early.sum(&:amount).fdiv(profile.duration_ns), 0.1
    assert_operator early.select { _1.labels["state"] == "blocked" && _1.names[0].end_with?("Queue#pop") }.sum(&:amount),
                    :>, measured["mixed"] * 1e9
    assert_empty profile.names & ["(native thread)", "(lost samples)"]
    assert_operator profile.unresolved_percent, :<, 0.5
  end

  on Rubies::NEWEST, "parked threads are sampled" do |ruby|
    profile, measured = play(ruby, "alternation", 3, env: { "RUBY_MN_THREADS" => "1" })
    assert_lifetimes profile, measured.slice("mixed")
    assert_alternation profile, measured
    assert_operator seconds(profile) { _1.labels["thread"] == "early" && _1.labels["state"] == "blocked" }, :>, 2.9
  end

  on Rubies::ERAS, "four busy threads wait for the GVL three quarters of the time" do |ruby|
    profile, measured = play(ruby, "hogs", 2)
    assert_lifetimes profile, measured
    # Each has only five turns. On a busy machine a thread that has been woken waits for a CPU instead.
    [[measured.keys, 3], *measured.keys.map { [[_1], 12] }].each do |names, margin|
      hogging = profile.select { names.include?(_1.labels["thread"]) && _1.include?("Object#hog") }
      gvl, runnable = %w[gvl runnable].map do |state|
        100.0 * hogging.select { _1.labels["state"] == state }.sum(&:amount) / hogging.sum(&:amount)
      end
      assert_in_delta 75.clamp(gvl, gvl + runnable), 75, margin, names
    end
  end

  on Rubies::ERAS, "the hog is charged with the delay" do |ruby|
    profile, measured = play(ruby, "contention", 1.5, mode: "gvl")
    assert_operator profile.share { _1.labels["thread"] == "hog" }, :>=, 90
    assert_in_epsilon measured["delay"], seconds(profile), 0.1
  end

  on Rubies::NEWEST, "a thread that another one wakes waits for the GVL" do |ruby|
    profile, measured = play(ruby, "contention", 1.5)
    assert_in_epsilon measured["delay"], seconds(profile) { _1.labels["thread"] != "hog" && _1.labels["state"] == "gvl" }, 0.1
  end

  on Rubies::SYSTEM, "a holder that blocks is charged too" do |ruby|
    profile, measured = play(ruby, "blocked_holder", 0, mode: "gvl")
    assert_in_epsilon measured["delay"], seconds(profile) { _1.names[0] == "Fiddle::Function#call" }, 0.1
  end

  on Rubies::SYSTEM, "a storm of switches hides no sleep" do |ruby|
    profile, measured = play(ruby, "storm", 2, rate: 199)
    assert_lifetimes profile, measured.slice("stormy")
    assert_in_epsilon measured["long_sleep"], seconds(profile) { _1.include?("Object#long_sleep") }, 0.08
  end

  on Rubies::SYSTEM, "a sleep that ends just before the recording has its stack" do |ruby|
    pid = start_ready(*ruby.command, *code("def nap = sleep; trap(:USR1) {}; puts; $stdout.flush; loop { nap }"))
    recorder = start_recorder(pid, "-m", "wall", rate: 99)
    sleep 0.6
    Process.kill(:USR1, pid)
    sleep 0.05
    finish recorder
    assert_operator recorded.profile.total { _1.include?("Object#nap") }, :>, 0.9 * recorded.profile.duration_ns
  end

  on Rubies::SYSTEM, "a thread that shares its CPU is runnable" do |ruby|
    pinned = ["taskset", "-c", File.read("/proc/self/status")[/Cpus_allowed_list:\s*(\d+)/, 1], *ruby.command]
    start_ready(*pinned, *code(SPINNER))
    profile = record("-m", "wall", "--", *pinned, *code("def work = spin(0.5); work"), rate: 999).profile
    running, runnable = %w[running runnable].map { |state| seconds(profile) { _1.include?("Object#work") && _1.labels["state"] == state } }
    assert_in_epsilon 0.5, running, 0.1
    assert_operator runnable, :>, 0.3
  end

  on Rubies::SYSTEM, "top shows a thread that never runs" do |ruby|
    pid = start_ready(*ruby.command, *code("def stuck = sleep; puts; $stdout.flush; stuck"))
    assert_match(/Object#stuck/, rbpf!("top", "-m", "wall", "-p", pid, "-d", 1).out)
  end

  private

  def play(ruby, scene, length, mode: "wall", rate: 999, env: {})
    IO.pipe do |cue, prompter|
      pid = start_ready(env, *ruby.command, "--disable-gems", workload("waits.rb"), scene, length, in: cue)
      recorder = start_recorder(pid, "-m", mode, rate: rate)
      prompter.puts
      finish recorder, nil
    end
    [recorded.profile, JSON.parse(File.read(scratch("measured.json")))]
  end

  def seconds(profile, &filter) = profile.total(&filter) / 1e9

  def assert_lifetimes(profile, lifetimes)
    lifetimes.each do |name, lifetime|
      assert_in_epsilon lifetime, seconds(profile) { _1.labels["thread"] == name }, 0.03, name
    end
  end

  # On a quiet machine the truth is 75 to 25.
  def assert_alternation(profile, measured)
    rest, work = %w[rest work].map { |name| seconds(profile) { _1.include?("Object##{name}") } }
    assert_in_delta measured["rest"] / (measured["rest"] + measured["work"]), rest / (rest + work), 0.03
    assert_operator seconds(profile) { _1.include?("Object#rest") && _1.labels["state"] == "blocked" }, :>, 0.7 * rest
    assert_operator seconds(profile) { _1.include?("Object#work") && _1.labels["state"] == "blocked" }, :<, 0.03 * work
  end
end
